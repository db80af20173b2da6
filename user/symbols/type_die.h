/* Questions about DWARF entries. Attributes are also looked for in an entry's abstract origin and declaration. */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <glib.h>
#include <stdbool.h>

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
