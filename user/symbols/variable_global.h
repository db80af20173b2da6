/* Names that a whole program shares: global and static variables, enumerators, and types. */
#pragma once

#include "symbols/variable.h"

enum global_lookup {
    GLOBAL_FOUND,
    GLOBAL_MISSING,
    GLOBAL_AMBIGUOUS,
};

/*
 * A name may leave out its outer namespaces. The unit at `address` is searched before the others.
 * An enumerator is a variable with a constant location. The program counter is taken to hold `address`.
 */
enum global_lookup global_find_variable(struct binary *binary, uint64_t address, const char *name,
                                        struct variable *found, struct arena *arena);

/* Whether the symbol tables have a variable of that name, which is cheap to ask. */
bool global_has_symbol(struct binary *binary, const char *name);

/* The definition of a struct, class, union, enum or typedef. NULL if there is none, or several that differ. */
const struct type *global_find_type(struct binary *binary, uint64_t address, const char *name);
