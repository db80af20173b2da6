/* Values in a format, the displays, types, and the lines of dprintf. */
#include <inttypes.h>

#include "capture/wire_value.h"
#include "output/json.h"
#include "output/text.h"
#include "prompt/formats.h"
#include "prompt/show.h"
#include "service/inquiries.h"

static void show_named(struct debugger *debugger, const char *name, const struct value *value)
{
    GString *out = debugger->out->buffer;
    if (debugger->json) {
        json_begin_event(out, "value");
        json_append_string(json_key(out, "name"), name);
        json_append_value(json_key(out, "value"), value);
        json_end_event(out);
        return;
    }
    text_append_printable(out, name ?: "?", -1);
    append(out, " = ");
    text_append_value(out, value);
    append(out, "\n");
}

void show_value(struct debugger *debugger, const char *name, const struct wire_value *wire)
{
    auto_arena arena = {0};
    show_named(debugger, name, values_from_wire(wire, 1, &arena));
}

bool show_expression(struct debugger *debugger, struct rpc_evaluate scope, const char *text, struct arena *arena,
                     GError **error)
{
    char letter;
    const struct wire_value *wire = debugger_take_format(&text, &letter, error)
                                        ? client_evaluate(debugger->client, scope, text, arena, error)
                                        : NULL;
    if (!wire)
        return false;
    struct value value = *values_from_wire(wire, 1, arena);
    if (letter) {
        const struct rpc_describe_type_reply *type = client_describe_type(debugger->client, scope, text, arena, NULL);
        value = value_in_format(value, letter, type ? type->size : 0, arena);
    }
    show_named(debugger, text, &value);
    return true;
}

void show_displays(struct debugger *debugger, struct rpc_evaluate scope)
{
    auto_arena arena = {0};
    for (unsigned i = 0; i < debugger->displays->len; i++) {
        if (debugger->displays->pdata[i])
            show_expression(debugger, scope, debugger->displays->pdata[i], &arena, NULL);
    }
}

void show_type(struct debugger *debugger, const struct rpc_describe_type_reply *type, bool has_members)
{
    GString *out = debugger->out->buffer;
    if (debugger->json) {
        json_begin_event(out, "type");
        json_append_string(json_key(out, "name"), type->name);
        append_unsigned(json_key(out, "size"), type->size);
        json_append_string(json_key(out, "definition"), type->definition);
        json_end_event(out);
        return;
    }
    g_auto(GStrv) lines = g_strsplit((has_members ? type->definition : type->name) ?: "?", "\n", -1);
    for (char **line = lines; *line; line++) {
        append(out, line == lines ? "type = " : "");
        text_append_printable(out, *line, -1);
        if (line != lines && !line[1])
            g_string_append_printf(out, " /* %" PRIu64 " bytes */", type->size);
        append(out, "\n");
    }
}

void show_logged(struct debugger *debugger, const struct rpc_breakpoint_logged *event)
{
    const char *format = g_hash_table_lookup(debugger->log_formats, GSIZE_TO_POINTER(event->breakpoint_id));
    if (!format)
        return;
    auto_arena arena = {0};
    GString *out = debugger->out->buffer;
    const struct value *values = values_from_wire(event->values, event->values_count, &arena);
    g_autoptr(GString) text = g_string_new(NULL);
    format_append(text, format, values, event->values_count);
    if (!debugger->json) {
        append(out, text->str);
        append(out, g_str_has_suffix(text->str, "\n") ? "" : "\n");
        return;
    }
    const struct rpc_invocation *thread = event->invocation;
    json_begin_event(out, "log");
    append_unsigned(json_key(out, "breakpoint"), event->breakpoint_id);
    json_append_thread(out, &(struct event_thread){.pid = thread->pid, .tid = thread->tid, .comm = thread->comm});
    json_append_string(json_key(out, "text"), text->str);
    json_append_members(json_key(out, "args"), values, event->values_count);
    json_end_event(out);
}
