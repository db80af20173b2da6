/* The GNU C++ library. */
#include "symbols/contents_units.h"

/* Its pointer is the first of a tuple, whose deleter may be a pointer too and lies before it. */
static bool take_unique_pointer(const struct type *type, struct contents *out)
{
    out->kind = CONTENTS_OWNER;
    return type->size == sizeof(uint64_t) && unit_take_pointer(type, "_M_t", out);
}

bool recognise_libstdcxx(const struct type *type, struct contents *out, struct arena *arena)
{
    /* clang leaves the class, or a part of it, to the library's own debug information. The namespace stands for its
     * layout. */
    if (unit_is_class(type, "std::__cxx11::", "basic_string") && unit_is_of_char(type) &&
        !unit_find_member(type, "_M_p", &(struct member){0})) {
        *out =
            (struct contents){CONTENTS_TEXT, .pointer = type_pointer_to(&type_char, arena), .count = sizeof(uint64_t)};
        return true;
    }
    if (unit_is_class(type, "std::", "basic_string"))
        return unit_take_extent(type, "_M_p", "_M_string_length", true, out);
    if (unit_is_class(type, "std::", "basic_string_view"))
        return unit_take_extent(type, "_M_str", "_M_len", true, out);
    if (unit_is_class(type, "std::", "vector"))
        return unit_take_extent(type, "_M_start", "_M_finish", false, out);
    if (unit_is_class(type, "std::", "span"))
        return unit_take_span(type, "_M_ptr", "_M_extent_value", out);
    if (unit_is_class(type, "std::", "array"))
        return unit_take_wrapped(type, "_M_elems", out);
    if (unit_is_class(type, "std::", "optional"))
        return unit_take_optional(type, "_M_value", "_M_engaged", out, arena);
    if (unit_is_of_array(type))
        return false;
    if (unit_is_class(type, "std::", "unique_ptr"))
        return take_unique_pointer(type, out);
    out->kind = CONTENTS_OWNER;
    return unit_is_class(type, "std::", "shared_ptr") && unit_take_pointer(type, "_M_ptr", out);
}
