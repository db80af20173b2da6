/* Reading the arguments of the prompt's commands. */
#include <string.h>

#include "prompt/debugger.h"
#include "prompt/formats.h"

bool debugger_parse_number(const char *text, const char *what, uint64_t max, uint64_t *number, GError **error)
{
    bool is_hexadecimal = g_str_has_prefix(text, "0x");
    return g_ascii_string_to_unsigned(text + (is_hexadecimal ? 2 : 0), is_hexadecimal ? 16 : 10, 0, max, number,
                                      NULL) ||
           fail(error, STATUS_INVALID_ARGUMENT, "'%s' is not %s", text, what);
}

GArray *debugger_parse_numbers(const char *text, const char *what, uint64_t max, GError **error)
{
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_auto(GStrv) words = g_strsplit_set(text, " \t,", -1);
    for (char **word = words; *word; word++) {
        uint64_t number;
        if (!**word)
            continue;
        if (!debugger_parse_number(*word, what, max, &number, error))
            return NULL;
        g_array_append_val(numbers, number);
    }
    return g_steal_pointer(&numbers);
}

bool debugger_take_word(const char **text, const char *word)
{
    size_t length = strcspn(*text, " \t");
    if (length != strlen(word) || !g_str_has_prefix(*text, word))
        return false;
    *text += length + strspn(*text + length, " \t");
    return true;
}

bool debugger_take_format(const char **text, char *letter, GError **error)
{
    size_t length = **text == '/' ? strcspn(*text, " \t") : 0;
    *letter = length ? (*text)[1] : '\0';
    if (length && (length != 2 || !strchr(VALUE_FORMATS "sf", *letter)))
        return fail(error, STATUS_INVALID_ARGUMENT, "'%.*s' is no format; help print lists them", (int)length, *text);
    /* Text and floating point are shown as such anyway. */
    if (*letter == 's' || *letter == 'f')
        *letter = '\0';
    *text += length + strspn(*text + length, " \t");
    return true;
}
