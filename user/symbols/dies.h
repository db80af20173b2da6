/* Moving through a tree of DWARF entries that may be malformed, and naming the functions in it. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

enum {
    DIES_MAX_DEPTH = 512
};

/* `path[depth]` is the entry, and its ancestors stand before it. Returns whether to visit its children. */
typedef bool die_visitor(Dwarf_Die *path, size_t depth, void *user);

/* Visits what lies below `root`, each entry at most once. */
void dies_walk(Dwarf_Die *root, die_visitor *visit, void *user);

/* Steps through the units that have code. `unit` starts as NULL. */
bool dies_next_unit(Dwarf *dwarf, Dwarf_CU **unit, Dwarf_Die *root);

/* 0 if the entry, and what it is an instance of, lack the attribute. */
uint64_t die_number(Dwarf_Die *die, unsigned attribute);

/* The path that an attribute such as DW_AT_call_file stands for, or NULL. */
const char *die_file(Dwarf_Die *die, unsigned attribute);

/* The entry that declares the function of which this is an instance or the definition. */
Dwarf_Die die_declaration(Dwarf_Die *function);

const char *die_linkage_name(Dwarf_Die *function);

/* As name_bare gives it for the function's symbol, or NULL. Caller frees. */
char *die_function_name(Dwarf_Die *function);
