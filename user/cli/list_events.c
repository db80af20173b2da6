#include "cli/list_events.h"

#include "kernel/tracepoints.h"
#include "output/file.h"
#include "output/json.h"
#include "probe/events.h"
#include "symbols/type.h"

static void append_event(GString *out, const char *kind, const char *name, struct variables variables, bool as_json)
{
    g_autoptr(GString) signature = g_string_new(name);
    for (size_t i = 0; i < variables.count; i++) {
        const char *type = variables.items[i].type ? variables.items[i].type->name : "long";
        g_string_append_printf(signature, "%s%s%s%s", i ? ", " : "(", type, g_str_has_suffix(type, "*") ? "" : " ",
                               variables.items[i].name);
    }
    append(signature, variables.count ? ")" : "()");
    if (!as_json) {
        g_string_append_printf(out, "%s:%s\n", kind, signature->str);
        return;
    }
    json_begin_event(out, kind);
    json_append_string(json_key(out, "name"), name);
    json_append_string(json_key(out, "signature"), signature->str);
    json_end_event(out);
}

bool list_events(const struct probe_spec *spec, bool as_json, GError **error)
{
    auto_arena arena = {0};
    auto_ptr(output_file) file = output_file_open(NULL, 0, error);
    if (!file)
        return false;
    if (spec->kind == PROBE_TRACEPOINT) {
        struct tracepoints *catalogue = tracepoints_open(error);
        if (!catalogue)
            return false;
        g_autoptr(GPtrArray) names = tracepoints_match(catalogue, spec->name);
        for (size_t i = 0; i < names->len; i++)
            append_event(file->buffer, "tracepoint", names->pdata[i],
                         tracepoint_arguments(catalogue, names->pdata[i], &arena), as_json);
        tracepoints_close(catalogue);
    } else {
        bool are_signals = spec->kind == PROBE_SIGNAL;
        g_autoptr(GArray) points = (are_signals ? events_of_signals : events_of_system_calls)(spec->name, &arena);
        for (size_t i = 0; i < points->len; i++) {
            const struct event_point *point = &g_array_index(points, struct event_point, i);
            if (!g_str_has_prefix(point->name, "syscall_"))
                append_event(file->buffer, are_signals ? "signal" : "syscall", point->name, point->variables, as_json);
        }
    }
    return file->buffer->len ? output_file_flush(file, error)
                             : fail(error, STATUS_NOT_FOUND, "nothing matches '%s'", spec->text);
}
