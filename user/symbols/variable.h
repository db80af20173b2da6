/*
 * Variables: a name, a type, and where the value lives at one address. A location is already resolved for that
 * address (location lists, the frame base, the frame address), so it needs only registers and memory.
 */
#pragma once

#include "base/arena.h"
#include "symbols/usdt.h"

struct variable {
    const char *name;
    const struct type *type;         /* NULL for a bare register of a function without debug information */
    const struct location *location; /* NULL if it is nowhere at this address */
    bool is_local;
    bool may_be_pointer; /* its type is only a size and a sign */
    bool is_unnumbered;  /* a parameter before it is not listed, so it is no known argN */
};

struct variables {
    const struct variable *items;
    size_t count;
};

/* All results live in the arena, and need the binary to stay alive. */

/*
 * The parameters of the function that starts at `entry`, on arrival there. Without debug information they are
 * arg0 to arg5, unless `follows_abi` is false (a compiler's clone), when they are unavailable.
 */
struct variables variables_at_entry(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena);

/* The same variables at a later point, where only the stack pointer has changed, by `stack_change` bytes. */
struct variables variables_moved(struct variables variables, uint64_t distance, int64_t stack_change,
                                 struct arena *arena);

/* The parameters of an inlined copy at its entry. */
struct variables variables_of_inlined(struct binary *binary, Dwarf_Die *copy, uint64_t address, struct arena *arena);

enum variable_class {
    VARIABLES_PARAMETERS = 1 << 0,
    VARIABLES_LOCALS = 1 << 1,
};

/*
 * What is in scope at an address, innermost first, in the function `inline_depth` steps out from the innermost
 * inlined one. `pc` is what the frame's program counter holds there: the address, or one more in an outer frame.
 */
struct variables variables_in_scope(struct binary *binary, uint64_t address, uint64_t pc, unsigned inline_depth,
                                    unsigned classes, struct arena *arena);

/* The results of the function that starts at `entry`, at its return: none for void, and in Go any number. */
struct variables variables_at_return(struct binary *binary, uint64_t entry, bool follows_abi, struct arena *arena);

/* arg0 and on, of a USDT probe. */
struct variables variables_of_usdt(struct binary *binary, const struct usdt_note *note, struct arena *arena);

/* "arg0" and on: the name of a parameter that has none of its own. */
const char *argument_name(size_t index, struct arena *arena);
