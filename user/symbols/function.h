/* A function as its debug information describes it, and what its compiler may have done to it. */
#pragma once

#include "symbols/dies.h"
#include "symbols/type.h"

struct function {
    struct binary *binary;
    uint64_t entry;
    Dwarf_Die die;
    int language;
    bool is_llvm, is_optimised;
    bool marks_changes;
    bool go_uses_registers;
};

struct parameter {
    Dwarf_Die declared, placed; /* the second has the location; they differ in a copy of a function */
};

bool function_starts_at(Dwarf_Die *function, uint64_t address);

/* In a Go program, a name without a package is that of a C function. */
bool function_is_go(struct binary *binary, uint64_t address);

/* Both fail unless it starts at `entry`, and its parameters and result are described. */
bool function_find(struct binary *binary, uint64_t entry, struct function *function);
bool function_describe(struct binary *binary, uint64_t entry, Dwarf_Die *die, struct function *function);

/*
 * A new array of struct parameter, in the order of the source, which a copy of a function need not keep.
 * Go lists results among the parameters: `go_results` asks for those instead.
 */
GArray *function_parameters(Dwarf_Die *function, bool go_results);

/* Whether LLVM has made the function, or the inlined copy, that this entry is in. */
bool function_is_from_llvm(Dwarf_Die *die);

/* Whether they are where C's calling convention puts them. */
bool function_arguments_follow_convention(struct function *function);
bool function_result_follows_convention(struct function *function, const struct type *type);

/* Whether it is Rust's, and no optimisation has changed how it gives its result. */
bool function_keeps_rust_result(struct function *function);

/* "int parse(const char *text, size_t length)", or NULL without debug information. Caller frees. */
char *function_signature(struct binary *binary, uint64_t entry);
