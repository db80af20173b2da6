/* Reading the arguments of the prompt's commands. */
#include "prompt/debugger.h"

bool debugger_parse_number(const char *text, const char *what, uint64_t max, uint64_t *number, GError **error)
{
    bool is_hexadecimal = g_str_has_prefix(text, "0x");
    return g_ascii_string_to_unsigned(text + (is_hexadecimal ? 2 : 0), is_hexadecimal ? 16 : 10, 0, max, number,
                                      NULL) ||
           fail(error, STATUS_INVALID_ARGUMENT, "'%s' is not %s", text, what);
}
