#include "range_object.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "arch/machine.h"

enum section {
    SECTION_NULL,
    SECTION_TEXT,
    SECTION_SYMBOLS,
    SECTION_STRINGS,
    SECTION_EH_FRAME, /* last, so that it can be left out */
    SECTION_COUNT,
};

/* One table serves sections and the symbol, whose name follows these. */
struct section_names {
    char none[1];
    char text[sizeof ".text"];
    char symbols[sizeof ".symtab"];
    char strings[sizeof ".strtab"];
    char eh_frame[sizeof ".eh_frame"];
};

struct fixed_part {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTION_COUNT];
    Elf64_Sym symbols[2];
    struct section_names names;
};

static const struct fixed_part TEMPLATE = {
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
               .e_type = ET_REL,
               .e_machine = HOST_ELF_MACHINE,
               .e_version = EV_CURRENT,
               .e_shoff = offsetof(struct fixed_part, sections),
               .e_ehsize = sizeof(Elf64_Ehdr),
               .e_shentsize = sizeof(Elf64_Shdr),
               .e_shnum = SECTION_EH_FRAME,
               .e_shstrndx = SECTION_STRINGS},
    .sections = {[SECTION_TEXT] = {.sh_name = offsetof(struct section_names, text),
                                   .sh_type = SHT_NOBITS,
                                   .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                   .sh_addralign = 1},
                 [SECTION_SYMBOLS] = {.sh_name = offsetof(struct section_names, symbols),
                                      .sh_type = SHT_SYMTAB,
                                      .sh_offset = offsetof(struct fixed_part, symbols),
                                      .sh_size = 2 * sizeof(Elf64_Sym),
                                      .sh_link = SECTION_STRINGS,
                                      .sh_info = 1,
                                      .sh_addralign = 8,
                                      .sh_entsize = sizeof(Elf64_Sym)},
                 [SECTION_STRINGS] = {.sh_name = offsetof(struct section_names, strings),
                                      .sh_type = SHT_STRTAB,
                                      .sh_offset = offsetof(struct fixed_part, names),
                                      .sh_addralign = 1},
                 [SECTION_EH_FRAME] = {.sh_name = offsetof(struct section_names, eh_frame),
                                       .sh_type = SHT_PROGBITS,
                                       .sh_flags = SHF_ALLOC,
                                       .sh_addralign = 1}},
    .symbols[1] = {.st_name = sizeof(struct section_names),
                   .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                   .st_shndx = SECTION_TEXT},
    .names = {"", ".text", ".symtab", ".strtab", ".eh_frame"},
};

static size_t aligned(size_t offset)
{
    return (offset + 7) & ~(size_t)7;
}

static void place(Elf64_Shdr *section, uint64_t address, size_t offset, uint64_t size)
{
    section->sh_addr = address;
    section->sh_offset = offset;
    section->sh_size = size;
}

void *snag_range_object(const struct code_description *code, size_t *size)
{
    size_t name_size = strlen(code->name) + 1;
    size_t name_offset = offsetof(struct fixed_part, names) + sizeof(struct section_names);
    size_t eh_frame_offset = aligned(name_offset + name_size);
    size_t code_offset = eh_frame_offset + code->eh_frame_size;
    *size = code_offset + (code->code ? code->size : 0);

    struct fixed_part *object = calloc(1, *size);
    if (!object)
        return NULL;
    *object = TEMPLATE;
    memcpy((char *)object + name_offset, code->name, name_size);
    object->sections[SECTION_STRINGS].sh_size = sizeof(struct section_names) + name_size;
    object->symbols[1].st_size = code->size;
    place(&object->sections[SECTION_TEXT], code->address, code_offset, code->size);
    if (code->code) {
        object->sections[SECTION_TEXT].sh_type = SHT_PROGBITS;
        memcpy((char *)object + code_offset, code->code, code->size);
    }
    if (code->eh_frame) {
        object->header.e_shnum = SECTION_COUNT;
        place(&object->sections[SECTION_EH_FRAME], code->eh_frame_address, eh_frame_offset, code->eh_frame_size);
        memcpy((char *)object + eh_frame_offset, code->eh_frame, code->eh_frame_size);
    }
    return object;
}
