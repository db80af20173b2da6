/* The commands that show and edit values: print, display, ptype and set. */
#include <string.h>

#include "prompt/show.h"
#include "service/inquiries.h"

bool debug_print(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct rpc_evaluate scope;
    return debugger_scope(debugger, &scope, arena, error) && show_expression(debugger, scope, argument, arena, error);
}

bool debug_display(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct rpc_evaluate scope;
    g_autoptr(GError) why = NULL;
    if (!debugger_scope(debugger, &scope, arena, error))
        return false;
    if (!*argument) {
        show_displays(debugger, scope);
        return true;
    }
    const char *text = argument;
    char letter;
    auto_ptr(expr) expr = debugger_take_format(&text, &letter, error) ? expr_parse(text, error) : NULL;
    if (!expr)
        return false;
    g_ptr_array_add(debugger->displays, g_strdup(argument));
    show_note(debugger, "Display %u: %s", debugger->displays->len, argument);
    if (!show_expression(debugger, scope, argument, arena, &why))
        show_note(debugger, "It has no value here, and will be shown where it has one");
    return true;
}

bool debug_undisplay(struct debugger *debugger, const char *argument, struct arena *arena G_GNUC_UNUSED, GError **error)
{
    g_autoptr(GArray) numbers = debugger_parse_numbers(argument, "a display's number", debugger->displays->len, error);
    for (unsigned i = 0; numbers && i < debugger->displays->len; i++) {
        bool is_named = !numbers->len;
        for (unsigned k = 0; k < numbers->len; k++)
            is_named |= g_array_index(numbers, uint64_t, k) == i + 1;
        if (is_named)
            g_clear_pointer(&debugger->displays->pdata[i], g_free);
    }
    return numbers;
}

static bool show_type_of(struct debugger *debugger, const char *argument, bool has_members, struct arena *arena,
                         GError **error)
{
    struct rpc_evaluate scope;
    const struct rpc_describe_type_reply *type =
        debugger_scope(debugger, &scope, arena, error)
            ? client_describe_type(debugger->client, scope, argument, arena, error)
            : NULL;
    if (type)
        show_type(debugger, type, has_members);
    return type;
}

bool debug_ptype(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return show_type_of(debugger, argument, true, arena, error);
}

bool debug_whatis(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return show_type_of(debugger, argument, false, arena, error);
}

/* The first = that is no part of a comparison. */
static const char *find_assignment(const char *text)
{
    for (const char *at = text; (at = strchr(at, '=')); at += strspn(at, "=")) {
        if (at > text && !strchr("!<>", at[-1]) && at[1] != '=')
            return at;
    }
    return NULL;
}

/* gdb needs `set var` where a name is also one of its settings, so people write it from habit. */
static const char *skip_var(const char *text)
{
    size_t length = strcspn(text, " \t");
    const char *rest = text + length + strspn(text + length, " \t");
    bool is_keyword = length >= strlen("var") && !strncmp(text, "variable", length);
    return is_keyword && (g_ascii_isalpha(*rest) || (*rest && strchr("_*(", *rest))) ? rest : text;
}

bool debug_set(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    const char *place = skip_var(argument), *equals = find_assignment(place);
    if (!equals)
        return fail(error, STATUS_INVALID_ARGUMENT, "write set NAME = VALUE");
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    struct rpc_set_invocation_local set = {
        .invocation_id = thread->invocation_id,
        .frame_index = debugger->frame,
        .name = g_strstrip(arena_copy(arena, place, equals - place)),
        .value = g_strstrip(arena_strdup(arena, equals + 1)),
    };
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_SET_INVOCATION_LOCAL, {&set}}, arena, error);
    if (reply)
        show_value(debugger, set.name, reply->set_invocation_local_reply->value);
    return reply;
}
