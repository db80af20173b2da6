/* Small questions about any ELF file that libelf leaves to its callers. */
#pragma once

#include <gelf.h>

#include "base/cursor.h"

enum {
    SECTIONS_MAX_UNPACKED_GIB = 4,
    SECTIONS_MAX_TABLE_GIB = 2,
};

/* Whether all the compressed sections together stay within the limit. */
bool sections_fit_unpacked(Elf *elf);

/* The name of a section that would be read whole and is beyond the limit, or NULL. A sparse file has room for one. */
const char *sections_oversized_table(Elf *elf, uint64_t file_size);

/* The first section of this name that has bytes in the file, or NULL. */
Elf_Scn *section_named(Elf *elf, const char *name, GElf_Shdr *header);
Elf_Scn *section_named_after(Elf *elf, Elf_Scn *section, const char *name, GElf_Shdr *header);

/* The same for ".debug_" and `suffix`, also under the older name for compressed ones. */
bool has_debug_section(Elf *elf, const char *suffix);

/* A section's bytes, decompressed. The cursor is empty if the section is NULL or cannot be read. */
struct cursor section_bytes(Elf_Scn *section);
struct cursor section_bytes_named(Elf *elf, const char *name);

/* Hexadecimal, or empty. Caller frees. */
char *build_id_of(Elf *elf);
char *build_id_text(const uint8_t *bytes, size_t size);
