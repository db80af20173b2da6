/* From a linker's name to the one that a programmer wrote. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum name_part {
    PART_WHOLE, /* f, f.lto_priv.0, f.llvm.123: the function itself */
    PART_CLONE, /* f.isra.0, f.constprop.0: an entry, but its arguments need not follow the calling convention */
    PART_SPLIT, /* f.part.0 */
    PART_COLD,  /* f.cold */
};

enum name_part name_part_of(const char *linker_name);

/* Without the compiler's suffix, and still mangled. Other dots are part of the name. Caller frees. */
char *name_stem(const char *linker_name);

/*
 * C++ has several forms of each constructor and destructor, of which one with a higher rank may hand over to one with a
 * lower. 0 for any other function.
 */
unsigned name_form_rank(const char *linker_name);

/* Whether it has the form of a C++ or Rust name. */
bool name_is_mangled(const char *linker_name);

/* Demangled (C++, Rust), without parameters, hash or the compiler's suffix: "ns::Parser::next". Caller frees. */
char *name_bare(const char *linker_name);

/* The same with a C++ function's parameters, which tell overloads apart: "ns::Parser::next(int)". Caller frees. */
char *name_with_parameters(const char *linker_name);

/* Few write the [abi:cxx11] of a function that returns a std::string, so names are compared without. */
void name_erase_abi_tags(GString *text);

/* Whether a name or glob that a user typed stands for a bare name. "max" stands for "max<int>" too. */
bool name_matches(const char *pattern, const char *bare_name);
