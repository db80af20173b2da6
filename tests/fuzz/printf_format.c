/* The format of dprintf, applied to values of each kind whose text is the input too. */
#include "prompt/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum value_kind kinds[] = {VALUE_SIGNED, VALUE_STRING, VALUE_FLOAT, VALUE_POINTER, VALUE_UNAVAILABLE};
    g_autofree char *format = g_strndup(size ? (const char *)data : "", size);
    size_t count;
    if (!format_check(format, &count, NULL))
        return 0;
    g_autofree struct value *values = g_new(struct value, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (struct value){kinds[(size + i) % G_N_ELEMENTS(kinds)], .integer = (int8_t)data[size - 1 - i],
                                   .text = format, .length = size};
    g_autoptr(GString) out = g_string_new(NULL);
    format_append(out, format, values, count);
    g_assert(!strchr(out->str, '\033') || strchr(format, '\033'));
    return 0;
}
