/* What is shown of a value. The fetch program and the reader both follow these rules, so that they agree. */
#pragma once

#include "expr/values.h"
#include "symbols/contents.h"
#include "symbols/location.h"

enum {
    SHOWN_BYTES = VM_COPY_MAX, /* of one struct or array */
    SHOWN_STRING = 256,
    SHOWN_ELEMENTS = 32,
    SHOWN_INNER_ELEMENTS = 8, /* of a container at a probe, whose own strings and containers are shown */
    SHOWN_VALUES = 256,       /* in one variable, members and elements included */
    MAX_FOLLOWED_POINTERS = 8,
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

static inline bool shows_target(const struct type *pointer, bool is_owner, enum reach reach)
{
    if (reach < REACH_OBJECTS || pointer->is_shown_as_address)
        return false;
    const struct type *target = type_target(pointer);
    if (pointer->leads_to_value || is_owner)
        return target->kind != TYPE_OPAQUE;
    return target->kind == TYPE_STRUCT && (target->count || type_shown_contents(target));
}

/* A reference to a smart pointer, or to an option, is as good as that itself. */
static inline enum reach reach_behind(const struct type *pointer)
{
    return pointer->leads_to_value && type_shown_contents(type_target(pointer)) ? REACH_OBJECTS : REACH_STRINGS;
}

static inline size_t shown_extent_bytes(const struct contents *contents)
{
    if (contents->kind != CONTENTS_SEQUENCE)
        return SHOWN_STRING;
    return MIN(SHOWN_ELEMENTS * type_target(contents->pointer)->size, SHOWN_BYTES);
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

bool value_bytes_take(const struct value_bytes *from, uint64_t offset, size_t size, void *into);

/* The reading of one variable. `out` comes as unavailable, and stays so where a part is missing. */
struct reader {
    const struct value_source *source;
    struct arena *arena;
    size_t values_left;
    unsigned depth;
};

typedef void reader_step(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                         const struct type *type, enum reach reach, struct value *out);

/* Any type; the members or elements of one; a standard one. */
reader_step reader_decode, reader_decode_parts, reader_decode_contents;

void reader_set_string(struct reader *reader, const void *bytes, size_t length, bool cut, struct value *out);
void reader_read_target(struct reader *reader, uint64_t address, const struct type *target, enum reach reach,
                        struct value *out);
void reader_follow(struct reader *reader, uint64_t address, const struct type *pointer, bool is_owner, enum reach reach,
                   struct value *out);

/* The value of a type at `offset` in a location. */
struct value value_read(const struct type *type, const struct location *location, uint64_t offset,
                        const struct value_source *source, struct arena *arena);
