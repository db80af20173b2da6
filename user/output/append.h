/* Appending to a GString without printf and, where there is room, without a call: writers do this for every field. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

static inline void append_bytes(GString *out, const void *bytes, size_t size)
{
    if (G_UNLIKELY(out->len + size >= out->allocated_len)) {
        g_string_append_len(out, bytes, size);
        return;
    }
    memcpy(out->str + out->len, bytes, size);
    out->len += size;
    out->str[out->len] = '\0';
}

static inline void append(GString *out, const char *text)
{
    append_bytes(out, text, strlen(text));
}

void append_spaces(GString *out, size_t count);
void append_unsigned(GString *out, uint64_t number);
void append_signed(GString *out, int64_t number);

void append_wide(GString *out, __int128 number);

/* Two digits for each byte. */
void append_hex(GString *out, const char *bytes, size_t size, const char *between);

/* Lower case, after "0x". */
void append_address(GString *out, uint64_t address);

/* `number` divided by ten to the power of `decimals`, with all of them shown. */
void append_fixed_point(GString *out, uint64_t number, unsigned decimals);

/* The shortest of the usual precisions that reads back as the same number. */
void append_real(GString *out, double number, gboolean is_single_precision);
