/* A binary's symbols: .symtab, .dynsym, those of its debug file and of MiniDebugInfo, merged; or Go's own table. */
#pragma once

#include "symbols/binary.h"

enum symbol_kind {
    SYMBOL_FUNCTION,
    SYMBOL_IFUNC, /* the address is the resolver's */
    SYMBOL_DATA,
};

struct symbol {
    const char *name; /* as the linker knows it, without a version */
    uint64_t address, size;
    enum symbol_kind kind;
    bool is_weak, is_common;
    bool is_exported; /* global or weak, and not hidden */
};

/* Defined symbols in address order, the best name for an address first. No name and address stand twice. */
const struct symbol *binary_symbols(struct binary *binary, size_t *count);

/* By exact name, in the file's own tables only. Cheap: it sorts nothing and opens no debug file. */
bool binary_find_symbol(struct binary *binary, const char *name, struct symbol *found);

/* The only thread-local variable of that name. Its address is its offset among those of the binary. */
bool binary_find_thread_local(struct binary *binary, const char *name, struct symbol *found);

/* The function that covers an address, or NULL. */
const struct symbol *binary_function_at(struct binary *binary, uint64_t address);

/* Whether that is a part which the compiler has moved out of the way, such as f.cold. */
bool binary_is_cold_at(struct binary *binary, uint64_t address);

/* The range of the .eh_frame entry that covers an address, which tells stripped functions apart. */
bool binary_unwind_range_at(struct binary *binary, uint64_t address, uint64_t *start, uint64_t *end);
