/* The commands that look at the target, and edit its variables. */
#include <string.h>

#include "prompt/show.h"

enum {
    LIST_RADIUS = 5,
};

bool debug_backtrace(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    uint64_t count = G_MAXINT;
    if (*argument && !debugger_parse_number(argument, "a number of frames", G_MAXINT, &count, error))
        return false;
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (thread)
        show_stack(debugger, thread, count);
    return thread;
}

/* `direction` is 1 outwards, -1 inwards, or 0 if the argument is the frame's own number. */
static bool select_frame(struct debugger *debugger, const char *argument, int direction, struct arena *arena,
                         GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    uint64_t number = direction ? 1 : debugger->frame;
    if (!thread || (*argument && !debugger_parse_number(argument, "a number", G_MAXINT, &number, error)))
        return false;
    int64_t index = direction ? debugger->frame + direction * (int64_t)number : (int64_t)number;
    if (index < 0 || (size_t)index >= thread->frames_count)
        return fail(error, STATUS_OUT_OF_RANGE, "there is no such frame: they run from 0 to %zu",
                    thread->frames_count - 1);
    debugger->frame = index;
    show_frame(debugger, thread, index);
    return true;
}

bool debug_frame(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return select_frame(debugger, argument, 0, arena, error);
}

bool debug_up(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return select_frame(debugger, argument, 1, arena, error);
}

bool debug_down(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return select_frame(debugger, argument, -1, arena, error);
}

bool debug_list(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena, GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    return thread && show_source(debugger, &thread->frames[debugger->frame], LIST_RADIUS, error);
}

bool debug_thread(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    uint64_t tid = debugger->tid;
    if (*argument && !debugger_parse_number(argument, "a thread's id", G_MAXINT, &tid, error))
        return false;
    if (!*argument && !tid)
        return fail(error, STATUS_FAILED_PRECONDITION, "no thread is selected; info threads lists them");
    const struct rpc_invocation *thread = client_find_thread(debugger->client, tid, arena, error);
    if (!thread)
        return false;
    debugger_catch_up(debugger);
    if (debugger_show_hit(debugger, tid))
        return true;
    if (*argument)
        debugger_select(debugger, thread);
    show_thread(debugger, thread);
    return true;
}

bool debug_print(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    struct rpc_evaluate evaluate = {thread->invocation_id, debugger->frame, argument};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_EVALUATE, {&evaluate}}, arena, error);
    if (reply)
        show_value(debugger, argument, reply->evaluate_reply->value);
    return reply;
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

bool debug_info_threads(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                        GError **error)
{
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_LIST_INVOCATIONS}, arena, error);
    for (size_t i = 0; reply && i < reply->list_invocations_reply->invocations_count; i++)
        show_thread(debugger, &reply->list_invocations_reply->invocations[i]);
    return reply;
}

static bool show_contexts(struct debugger *debugger, bool by_module, struct arena *arena, GError **error)
{
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_LIST_CONTEXTS}, arena, error);
    for (size_t i = 0; reply && i < reply->list_contexts_reply->contexts_count; i++) {
        const struct rpc_context *context = &reply->list_contexts_reply->contexts[i];
        if (!by_module)
            show_context(debugger, context);
        for (size_t j = 0; by_module && j < context->modules_count; j++)
            show_module(debugger, context->pid, &context->modules[j]);
    }
    return reply;
}

bool debug_info_contexts(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                         GError **error)
{
    return show_contexts(debugger, false, arena, error);
}

bool debug_info_modules(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                        GError **error)
{
    return show_contexts(debugger, true, arena, error);
}

static bool show_variables(struct debugger *debugger, bool arguments, struct arena *arena, GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    struct rpc_list_invocation_locals list = {thread->invocation_id, debugger->frame};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_LIST_INVOCATION_LOCALS, {&list}}, arena, error);
    if (!reply)
        return false;
    const struct rpc_list_invocation_locals_reply *found = reply->list_invocation_locals_reply;
    const struct wire_value *values = arguments ? found->arguments : found->locals;
    size_t count = arguments ? found->arguments_count : found->locals_count;
    for (size_t i = 0; i < count; i++)
        show_value(debugger, values[i].name, &values[i]);
    if (!count)
        show_note(debugger, "No %s are known here", arguments ? "arguments" : "locals");
    return true;
}

bool debug_info_args(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena, GError **error)
{
    return show_variables(debugger, true, arena, error);
}

bool debug_info_locals(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                       GError **error)
{
    return show_variables(debugger, false, arena, error);
}

bool debug_info_registers(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                          GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    struct rpc_get_registers get = {thread->invocation_id, debugger->frame};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_GET_REGISTERS, {&get}}, arena, error);
    for (size_t i = 0; reply && i < reply->get_registers_reply->registers_count; i++) {
        const struct rpc_register *one = &reply->get_registers_reply->registers[i];
        show_value(debugger, one->name, &(struct wire_value){.kind = WIRE_VALUE_KIND_POINTER, .bits = one->value});
    }
    return reply;
}
