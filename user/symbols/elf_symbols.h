/* The entries of one ELF file's symbol tables, as they stand there. */
#pragma once

#include "symbols/symbol_table.h"

struct elf_symbol {
    struct symbol symbol; /* the name may end in a version, and lives as long as the Elf */
    uint64_t section_end;
    bool is_label;       /* in code but of no type, so perhaps no function */
    bool is_old_version; /* f@V1 beside f@@V2, or a name kept only for old programs */
};

/* Returns false to end the walk. */
typedef bool elf_symbol_visitor(const struct elf_symbol *symbol, void *user);

/* Visits what is defined and has an address. With `only_name`, just the versions of that name. */
void elf_symbols_walk(Elf *elf, const char *only_name, elf_symbol_visitor *visit, void *user);

/* These have an offset in place of an address, so the walks leave them out. `elf` may be NULL. */
bool elf_symbols_find_thread_local(Elf *elf, const char *name, struct symbol *found);

/* The same for the binary's own file, which has dynamic symbols even if its section headers were removed. */
void elf_symbols_walk_own(struct binary *binary, const char *only_name, elf_symbol_visitor *visit, void *user);
