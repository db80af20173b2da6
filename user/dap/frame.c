#include "dap/frame.h"

#include <stdlib.h>
#include <string.h>

#define LENGTH_HEADER "Content-Length:"

/* `*body` is where the body starts, or 0 if the headers are not whole yet. Lines may also end in a bare newline. */
static bool parse_headers(const GString *input, size_t *body, guint64 *length, GError **error)
{
    bool has_length = false, has_header = false;
    const char *line = input->str, *end = line + MIN(input->len, DAP_MAX_HEADERS);
    for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1) {
        g_autofree char *header = g_strstrip(g_strndup(line, next - line));
        if (!*header && has_header) {
            *body = next + 1 - input->str;
            return has_length || fail(error, STATUS_DATA_LOSS, "a message has no Content-Length");
        }
        has_header |= *header != 0;
        if (*header && !strchr(header, ':'))
            return fail(error, STATUS_DATA_LOSS, "'%s' is no header of the Debug Adapter Protocol", header);
        if (g_ascii_strncasecmp(header, LENGTH_HEADER, strlen(LENGTH_HEADER)) != 0)
            continue;
        const char *number = g_strchug(header + strlen(LENGTH_HEADER));
        has_length = g_ascii_string_to_unsigned(number, 10, 0, DAP_MAX_BODY, length, NULL);
        if (!has_length)
            return fail(error, STATUS_DATA_LOSS, "the Content-Length '%s' is not from 0 to %d", number, DAP_MAX_BODY);
    }
    return input->len < DAP_MAX_HEADERS ||
           fail(error, STATUS_DATA_LOSS, "a message has more than %d bytes of headers", DAP_MAX_HEADERS);
}

json_t *dap_frame_take(GString *input, GError **error)
{
    size_t body = 0;
    guint64 length = 0;
    if (!parse_headers(input, &body, &length, error) || !body || input->len - body < length)
        return NULL;
    json_error_t fault;
    json_auto_t *message = json_loadb(input->str + body, length, 0, &fault);
    g_string_erase(input, 0, body + length);
    if (json_is_object(message))
        return json_incref(message);
    error_set(error, STATUS_INVALID_ARGUMENT, "a message is not a JSON object: %s", message ? "an array" : fault.text);
    return NULL;
}

void dap_frame_append(GString *output, const json_t *message)
{
    char *body = json_dumps(message, JSON_COMPACT);
    g_string_append_printf(output, LENGTH_HEADER " %zu\r\n\r\n%s", strlen(body), body);
    free(body);
}
