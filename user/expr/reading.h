/* What is shown of a value. The fetch program and the reader both follow these rules, so that they agree. */
#pragma once

#include "expr/values.h"
#include "symbols/location.h"
#include "symbols/type.h"

enum {
    SHOWN_BYTES = VM_COPY_MAX, /* of one struct or array */
    SHOWN_STRING = 256,
    SHOWN_ELEMENTS = 32,
    SHOWN_VALUES = 256, /* in one variable, members and elements included */
};

/* How far pointers are followed from a value. */
enum reach {
    REACH_NOTHING, /* inside a union, where a pointer may be none */
    REACH_STRINGS,
    REACH_OBJECTS, /* a variable's own pointer */
};

static inline bool shows_string(const struct type *pointer, enum reach reach)
{
    return reach >= REACH_STRINGS && !pointer->is_reference && type_target(pointer)->is_char;
}

static inline bool shows_target(const struct type *pointer, enum reach reach)
{
    if (reach < REACH_OBJECTS)
        return false;
    const struct type *target = type_target(pointer);
    return pointer->is_reference ? target->kind != TYPE_OPAQUE : target->kind == TYPE_STRUCT && target->count;
}

static inline enum reach reach_inside(const struct type *type, enum reach reach)
{
    return type->is_union ? REACH_NOTHING : MIN(reach, REACH_STRINGS);
}

/* The start of a value. */
struct value_bytes {
    uint8_t bytes[SHOWN_BYTES];
    bool is_known[SHOWN_BYTES];
    size_t size;
};

void value_bytes_read(struct value_bytes *bytes, const struct location *location, uint64_t offset, uint64_t size,
                      const struct value_source *source);

/* The value of a type at `offset` in a location. */
struct value value_read(const struct type *type, const struct location *location, uint64_t offset,
                        const struct value_source *source, struct arena *arena);
