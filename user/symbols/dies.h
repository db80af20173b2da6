/*
 * Moving through a tree of DWARF entries that may be malformed, and asking about them. Attributes are also looked for
 * in an entry's abstract origin and declaration.
 */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <glib.h>
#include <stdbool.h>

enum {
    DIES_MAX_DEPTH = 512,
    DW_AT_GO_KIND = 0x2900,
    DW_AT_GO_RUNTIME_TYPE = 0x2904,
};

/* `path[depth]` is the entry, and its ancestors stand before it. Returns whether to visit its children. */
typedef bool die_visitor(Dwarf_Die *path, size_t depth, void *user);

/* Visits what lies below `root`, each entry at most once. */
void dies_walk(Dwarf_Die *root, die_visitor *visit, void *user);

/* Steps through the units that have code. `unit` starts as NULL. */
bool dies_next_unit(Dwarf *dwarf, Dwarf_CU **unit, Dwarf_Die *root);

#define FOR_EACH_CHILD(child, parent)                                   \
    for (int child##_end = dwarf_child(parent, &(child)); !child##_end; \
         child##_end = dwarf_siblingof(&(child), &(child)))

static inline bool die_follow(Dwarf_Die *die, unsigned name, Dwarf_Die *target)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(die, name, &attribute), target);
}

static inline uint64_t die_number_or(Dwarf_Die *die, unsigned name, uint64_t otherwise)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &number) == 0 ? number : otherwise;
}

static inline bool die_flag(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    bool flag;
    return dwarf_formflag(dwarf_attr_integrate(die, name, &attribute), &flag) == 0 && flag;
}

/* The number of elements in one dimension of an array; 0 if that is not fixed. */
static inline uint64_t die_element_count(Dwarf_Die *subrange)
{
    return die_number_or(subrange, DW_AT_count, die_number_or(subrange, DW_AT_upper_bound, -1) + 1);
}

/* Appends a function's formal parameters to an array of Dwarf_Die, with C++'s parameter packs unpacked. */
void die_append_parameters(Dwarf_Die *function, GArray *parameters);

/* The entry that a copy of a function or variable was made from, or else the entry itself. */
Dwarf_Die die_origin(Dwarf_Die *die);

/* A DW_LANG constant, or -1. */
int die_language(Dwarf_Die *die);

bool language_is_c(int language);
bool language_is_cxx(int language);

/* The path that an attribute such as DW_AT_call_file stands for, or NULL. */
const char *die_file(Dwarf_Die *die, unsigned attribute);

/* The entry that declares the function of which this is an instance or the definition. */
Dwarf_Die die_declaration(Dwarf_Die *function);

const char *die_linkage_name(Dwarf_Die *function);

/* The namespaces and classes around an entry, each followed by "::". Caller frees. */
char *die_scopes(Dwarf_Die *die);

/* As name_bare gives it for the function's symbol, or NULL. Caller frees. */
char *die_function_name(Dwarf_Die *function);
