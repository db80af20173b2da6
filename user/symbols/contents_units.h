/* The units that know one library each, and what they share. */
#pragma once

#include "symbols/contents.h"

/* `type` is a struct from DWARF, and `out` comes as zeros. */
typedef bool contents_unit(const struct type *type, struct contents *out, struct arena *arena);

contents_unit recognise_libstdcxx, recognise_libcxx, recognise_rust, recognise_go;

/* Whether it is that class, or an instance of that template, in a namespace that begins with `scope`. */
bool unit_is_class(const struct type *type, const char *scope, const char *name);

/* A member at any depth, the nearest first. `names` are alternatives, separated by "|". Its offset counts from `type`.
 */
bool unit_find_member(const struct type *type, const char *names, struct member *found);

/* The first pointer in a member, which may be wrapped in others. Sets `pointer` and `pointer_offset`. */
bool unit_take_pointer(const struct type *type, const char *names, struct contents *out);

/* That, and a word with the count or the end. Elements of one byte are text if `may_be_text`. */
bool unit_take_extent(const struct type *type, const char *pointer_names, const char *count_names, bool may_be_text,
                      struct contents *out);

/* A span has its count as the second argument of its template, unless that is all ones. */
bool unit_take_span(const struct type *type, const char *pointer_names, const char *count_names, struct contents *out);

bool unit_take_wrapped(const struct type *type, const char *names, struct contents *out);
bool unit_take_optional(const struct type *type, const char *value_names, const char *flag_names, struct contents *out,
                        struct arena *arena);

/* Copies the variants, and makes the type of their names. */
void unit_take_variants(const struct type *type, struct variant *variants, size_t count, struct contents *out,
                        struct arena *arena);

/* By a template's arguments: a string of char with the usual allocator; a pointer to an array; an array of nothing. */
bool unit_is_of_char(const struct type *type);
bool unit_is_of_array(const struct type *type);
bool unit_has_no_elements(const struct type *type);
