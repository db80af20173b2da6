/* Appending the fields of a message in protobuf's binary form. */
#pragma once

#include "output/append.h"

enum {
    PROTOBUF_VARINT = 0,
    PROTOBUF_BYTES = 2,
};

static inline void put_varint(GString *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        g_string_append_c(out, number | 0x80);
    g_string_append_c(out, number);
}

static inline void put_number(GString *out, unsigned field, uint64_t number)
{
    put_varint(out, field << 3 | PROTOBUF_VARINT);
    put_varint(out, number);
}

static inline void put_bytes(GString *out, unsigned field, const char *bytes, size_t size)
{
    put_varint(out, field << 3 | PROTOBUF_BYTES);
    put_varint(out, size);
    append_bytes(out, bytes, size);
}

/* Empties `content`, for the next message. */
static inline void put_message(GString *out, unsigned field, GString *content)
{
    put_bytes(out, field, content->str, content->len);
    g_string_truncate(content, 0);
}
