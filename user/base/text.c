#include "base/text.h"

#include <string.h>

static bool is_plain_ascii(char byte)
{
    return byte >= ' ' && byte <= '~';
}

/* Returns how many bytes it took. */
static size_t append_character(GString *out, const char *at, size_t left)
{
    gunichar character = g_utf8_get_char_validated(at, left);
    if (*at == '\n' || *at == '\t') {
        g_string_append(out, *at == '\n' ? "\\n" : "\\t");
        return 1;
    }
    if (character < 0x80 || !g_unichar_validate(character)) {
        g_string_append_printf(out, "\\x%02x", (unsigned char)*at);
        return 1;
    }
    size_t size = g_utf8_next_char(at) - at;
    GUnicodeType type = g_unichar_type(character);
    if (g_unichar_isprint(character) && type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR)
        g_string_append_len(out, at, size);
    else
        g_string_append_printf(out, character > 0xffff ? "\\U%08x" : "\\u%04x", character);
    return size;
}

void text_append_printable(GString *out, const char *bytes, gssize length)
{
    const char *end = bytes + (length < 0 ? strlen(bytes) : (size_t)length);
    while (bytes < end) {
        const char *run = bytes;
        while (bytes < end && is_plain_ascii(*bytes))
            bytes++;
        g_string_append_len(out, run, bytes - run);
        if (bytes < end)
            bytes += append_character(out, bytes, end - bytes);
    }
}

char *text_printable(const char *bytes)
{
    GString *out = g_string_new(NULL);
    text_append_printable(out, bytes, -1);
    return g_string_free(out, FALSE);
}
