#include "symbols/relocations.h"

#include <gelf.h>

#include "arch/machine.h"
#include "symbols/binary_parts.h"

void relocations_walk(struct binary *binary, bool (*visit)(const struct relocation *relocation, void *user), void *user)
{
    Elf *elf = binary_elf(binary);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC))
            continue;
        Elf_Data *entries = elf_getdata(section, NULL), *symbols = elf_getdata(elf_getscn(elf, header.sh_link), NULL);
        GElf_Rela entry;
        GElf_Sym symbol;
        for (int i = 0; gelf_getrela(entries, i, &entry); i++) {
            if (!gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol))
                symbol = (GElf_Sym){0};
            uint32_t type = GELF_R_TYPE(entry.r_info);
            struct relocation one = {entry.r_offset, symbol.st_value + entry.r_addend, machine_is_got_relocation(type),
                                     !GELF_R_SYM(entry.r_info) || symbol.st_shndx != SHN_UNDEF, type};
            if (!visit(&one, user))
                return;
        }
    }
}

bool relocations_change_code(struct binary *binary)
{
    uint64_t value;
    return binary_dynamic_value(binary, DT_TEXTREL, &value) ||
           (binary_dynamic_value(binary, DT_FLAGS, &value) && (value & DF_TEXTREL));
}
