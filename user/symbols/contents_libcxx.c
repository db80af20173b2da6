/* LLVM's C++ library. Some members gained a trailing underscore in its version 16. */
#include "symbols/contents_units.h"

enum {
    LONG_COUNT_OFFSET = 8,
    LONG_POINTER_OFFSET = 16,
};

/* Another layout can be configured, in which the pointer comes first. */
static bool take_string(const struct type *type, struct contents *out, struct arena *arena)
{
    struct member long_form;
    if (!type->count && unit_is_class(type, "std::__1::", "basic_string") && unit_is_of_char(type))
        *out = (struct contents){CONTENTS_TEXT, .pointer_offset = LONG_POINTER_OFFSET,
                                 .pointer = type_pointer_to(&type_char, arena), .count = LONG_COUNT_OFFSET};
    else if (!unit_find_member(type, "__l", &long_form) ||
             !unit_take_extent(long_form.type, "__data_", "__size_", true, out))
        return false;
    out->count_rule = COUNT_STORED_IF_LONG;
    return out->kind == CONTENTS_TEXT && out->pointer_offset == LONG_POINTER_OFFSET && out->count == LONG_COUNT_OFFSET;
}

bool recognise_libcxx(const struct type *type, struct contents *out, struct arena *arena)
{
    if (unit_is_class(type, "std::", "basic_string"))
        return take_string(type, out, arena);
    if (unit_is_class(type, "std::", "basic_string_view"))
        return unit_take_extent(type, "__data|__data_", "__size|__size_", true, out);
    if (unit_is_class(type, "std::", "vector"))
        return unit_take_extent(type, "__begin_", "__end_", false, out);
    if (unit_is_class(type, "std::", "span"))
        return unit_take_span(type, "__data|__data_", "__size|__size_", out);
    if (unit_is_class(type, "std::", "array"))
        return !unit_has_no_elements(type) && unit_take_wrapped(type, "__elems_", out);
    if (unit_is_class(type, "std::", "optional"))
        return unit_take_optional(type, "__val_", "__engaged_", out, arena);
    out->kind = CONTENTS_OWNER;
    return (unit_is_class(type, "std::", "unique_ptr") || unit_is_class(type, "std::", "shared_ptr")) &&
           !unit_is_of_array(type) && unit_take_pointer(type, "__ptr_", out) && !out->pointer_offset;
}
