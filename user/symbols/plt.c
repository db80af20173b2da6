#include "symbols/plt.h"

#include "arch/machine.h"
#include "symbols/sections.h"
#include "symbols/symbol_table.h"

static const char *const stub_sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
static const char *const relocation_sections[] = {".rela.plt", ".rela.dyn"};

static bool find_slot(struct binary *binary, uint64_t address, uint64_t *slot)
{
    for (size_t i = 0; i < G_N_ELEMENTS(stub_sections); i++) {
        GElf_Shdr header;
        if (!section_named(binary_elf(binary), stub_sections[i], &header) || address - header.sh_addr >= header.sh_size)
            continue;
        /* Stubs come in two sizes, and not every linker says which. A long one has no jump in its second half. */
        for (size_t size = MACHINE_STUB_SIZE / 2; size <= MACHINE_STUB_SIZE; size *= 2) {
            uint64_t start = address - (address - header.sh_addr) % size;
            uint8_t code[MACHINE_STUB_SIZE];
            if (machine_stub_slot(code, binary_read(binary, start, code, size), start, slot))
                return true;
        }
    }
    return false;
}

static const char *target_of(struct binary *binary, const GElf_Rela *relocation, size_t symbols_index)
{
    Elf *elf = binary_elf(binary);
    if (!GELF_R_SYM(relocation->r_info)) {
        const struct symbol *resolver = binary_function_at(binary, relocation->r_addend);
        return resolver ? resolver->name : NULL;
    }
    Elf_Scn *symbols = elf_getscn(elf, symbols_index);
    GElf_Shdr header;
    GElf_Sym symbol;
    if (!gelf_getshdr(symbols, &header) ||
        !gelf_getsym(elf_getdata(symbols, NULL), GELF_R_SYM(relocation->r_info), &symbol))
        return NULL;
    return elf_strptr(elf, header.sh_link, symbol.st_name);
}

const char *plt_target_at(struct binary *binary, uint64_t address)
{
    uint64_t slot;
    if (!find_slot(binary, address, &slot))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(relocation_sections); i++) {
        GElf_Shdr header;
        Elf_Data *data = elf_getdata(section_named(binary_elf(binary), relocation_sections[i], &header), NULL);
        GElf_Rela relocation;
        for (int n = 0; gelf_getrela(data, n, &relocation); n++)
            if (relocation.r_offset == slot)
                return target_of(binary, &relocation, header.sh_link);
    }
    return NULL;
}

static bool find_stub_of_slot(struct binary *binary, uint64_t wanted, uint64_t *address)
{
    for (size_t i = 0; i < G_N_ELEMENTS(stub_sections); i++) {
        GElf_Shdr header;
        struct cursor stubs = section_bytes(section_named(binary_elf(binary), stub_sections[i], &header));
        for (size_t at = 0; at < stubs.left; at += MACHINE_STUB_SIZE / 2) {
            uint64_t slot;
            *address = header.sh_addr + at;
            if (machine_stub_slot(stubs.at + at, stubs.left - at, *address, &slot) && slot == wanted)
                return true;
        }
    }
    return false;
}

bool plt_find_stub(struct binary *binary, const char *name, uint64_t *address)
{
    for (size_t i = 0; i < G_N_ELEMENTS(relocation_sections); i++) {
        GElf_Shdr header;
        Elf_Data *data = elf_getdata(section_named(binary_elf(binary), relocation_sections[i], &header), NULL);
        GElf_Rela relocation;
        for (int n = 0; gelf_getrela(data, n, &relocation); n++) {
            bool is_wanted =
                GELF_R_SYM(relocation.r_info) && g_strcmp0(target_of(binary, &relocation, header.sh_link), name) == 0;
            if (is_wanted && find_stub_of_slot(binary, relocation.r_offset, address))
                return true;
        }
    }
    return false;
}
