/* What every request handler of the adapter needs: reading arguments, and sending messages. */
#include <string.h>

#include "dap/adapter.h"
#include "dap/frame.h"

json_t *dap_text(const char *bytes)
{
    g_autofree char *text = bytes ? g_utf8_make_valid(bytes, -1) : NULL;
    return json_string(text);
}

const char *dap_string(const json_t *object, const char *key)
{
    const char *string = json_string_value(json_object_get(object, key));
    return string && *string ? string : NULL;
}

int dap_number(const json_t *object, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(object, key));
    return number > 0 && number <= G_MAXINT ? (int)number : 0;
}

void dap_send(struct adapter *adapter, json_t *message)
{
    json_object_set_new(message, "seq", json_integer(++adapter->last_sequence));
    dap_frame_append(adapter->out->buffer, message);
    json_decref(message);
}

void dap_send_event(struct adapter *adapter, const char *name, json_t *body)
{
    dap_send(adapter, json_pack("{s:s, s:s, s:o*}", "type", "event", "event", name, "body", body));
}

const struct rpc_invocation *dap_find_thread(struct adapter *adapter, struct dap_request *request, GError **error)
{
    return client_find_thread(adapter->client, dap_number(request->arguments, "threadId"), &request->arena, error);
}

char *dap_map_path(const struct adapter *adapter, const char *path, bool to_editor)
{
    const char *best = NULL;
    size_t best_length = 0;
    for (void *at = json_object_iter(adapter->source_map); at; at = json_object_iter_next(adapter->source_map, at)) {
        const char *built = json_object_iter_key(at), *local = json_string_value(json_object_iter_value(at)) ?: built;
        const char *folder = to_editor ? built : local;
        size_t length = strlen(folder) - g_str_has_suffix(folder, "/");
        if (length >= best_length && !strncmp(path, folder, length) && path[length] == '/') {
            best = to_editor ? local : built;
            best_length = length;
        }
    }
    return best ? g_build_filename(best, path + best_length, NULL) : g_strdup(path);
}

void dap_alert(struct adapter *adapter, const char *message)
{
    g_autofree char *line = g_strdup_printf("snag: %s\n", message);
    dap_send_event(adapter, "output", json_pack("{s:s, s:o}", "category", "important", "output", dap_text(line)));
}
