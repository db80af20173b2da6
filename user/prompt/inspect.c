/* The commands that look at threads, their frames and their source. */
#include <string.h>

#include "output/append.h"
#include "prompt/show.h"
#include "service/inquiries.h"

enum {
    LIST_RADIUS = 5,
};

enum {
    SHOWS_ARGUMENTS = 1,
    SHOWS_LOCALS = 2,
};

/* Gives how many there were, or -1. */
static ssize_t show_frame_variables(struct debugger *debugger, const struct rpc_invocation *thread, uint32_t frame,
                                    unsigned which, const char *indent, GError **error)
{
    auto_arena arena = {0};
    struct rpc_list_invocation_locals list = {thread->invocation_id, frame};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_LIST_INVOCATION_LOCALS, {&list}}, &arena, error);
    if (!reply)
        return -1;
    const struct rpc_list_invocation_locals_reply *found = reply->list_invocation_locals_reply;
    size_t arguments = which & SHOWS_ARGUMENTS ? found->arguments_count : 0;
    size_t count = arguments + (which & SHOWS_LOCALS ? found->locals_count : 0);
    for (size_t i = 0; i < count; i++) {
        const struct wire_value *value = i < arguments ? &found->arguments[i] : &found->locals[i - arguments];
        append(debugger->out->buffer, debugger->json ? "" : indent);
        show_value(debugger, value->name, value);
    }
    return (ssize_t)count;
}

static bool show_variables(struct debugger *debugger, unsigned which, struct arena *arena, GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    ssize_t count = thread ? show_frame_variables(debugger, thread, debugger->frame, which, "", error) : -1;
    if (!count)
        show_note(debugger, "No %s are known here", which == SHOWS_ARGUMENTS ? "arguments" : "locals");
    return count >= 0;
}

bool debug_backtrace(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    bool is_full = debugger_take_word(&argument, "full") || debugger_take_word(&argument, "-full");
    uint64_t count = G_MAXINT;
    if (*argument && !debugger_parse_number(argument, "a number of frames", G_MAXINT, &count, error))
        return false;
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (thread && !is_full)
        show_stack(debugger, thread, count);
    for (uint32_t i = 0; thread && is_full && i < MIN(count, thread->frames_count); i++) {
        show_frame(debugger, thread, i);
        if (thread->frames[i].kind != WIRE_FRAME_KIND_TRUNCATED &&
            show_frame_variables(debugger, thread, i, SHOWS_ARGUMENTS | SHOWS_LOCALS, "        ", error) < 0)
            return false;
    }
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

static bool list_function(struct debugger *debugger, const char *name, struct arena *arena, GError **error)
{
    const struct rpc_function *found = debugger_find_function(debugger, name, arena, error);
    if (!found)
        return false;
    struct rpc_get_function get = {found->context_id, found->module_id, found->ordinal};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_GET_FUNCTION, {&get}}, arena, error);
    found = reply ? reply->get_function_reply->function : NULL;
    if (found && !found->line)
        return fail(error, STATUS_NOT_FOUND, "%s has no line information; build with -g", name);
    return found &&
           show_source(debugger, &(struct rpc_frame){.file = found->file, .line = found->line}, LIST_RADIUS, error);
}

bool debug_list(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    if (*argument && !g_ascii_isdigit(*argument))
        return list_function(debugger, argument, arena, error);
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    uint64_t line = 0;
    if (!thread || (*argument && !debugger_parse_number(argument, "a line's number", G_MAXINT, &line, error)))
        return false;
    struct rpc_frame place = thread->frames[debugger->frame];
    place.line = line ?: place.line;
    return show_source(debugger, &place, LIST_RADIUS, error);
}

static void show_register(struct debugger *debugger, struct rpc_evaluate scope, const char *name, const char *label,
                          struct arena *arena)
{
    const struct wire_value *value = client_evaluate(debugger->client, scope, name, arena, NULL);
    if (value && value->kind != WIRE_VALUE_KIND_UNAVAILABLE)
        show_value(debugger, label, &(struct wire_value){.kind = WIRE_VALUE_KIND_POINTER, .bits = value->bits});
}

bool debug_info_frame(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                      GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    show_frame(debugger, thread, debugger->frame);
    struct rpc_evaluate scope = {.invocation_id = thread->invocation_id, .frame_index = debugger->frame};
    show_register(debugger, scope, "$pc", "pc", arena);
    show_register(debugger, scope, "$sp", "sp", arena);
    if (debugger->frame + 1 < thread->frames_count)
        show_note(debugger, "%s %s", thread->frames[debugger->frame].inlined ? "inlined into" : "called by",
                  thread->frames[debugger->frame + 1].function ?: "?");
    while (scope.frame_index < thread->frames_count && thread->frames[scope.frame_index].inlined)
        scope.frame_index++;
    /* The caller's stack pointer is what debuggers call the frame's address. */
    if (++scope.frame_index < thread->frames_count && !thread->frames[debugger->frame].language) {
        show_register(debugger, scope, "$sp", "frame_address", arena);
        show_register(debugger, scope, "$pc", "return_address", arena);
    }
    return show_frame_variables(debugger, thread, debugger->frame, SHOWS_ARGUMENTS, "", error) >= 0;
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

bool debug_info_args(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena, GError **error)
{
    return show_variables(debugger, SHOWS_ARGUMENTS, arena, error);
}

bool debug_info_locals(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena,
                       GError **error)
{
    return show_variables(debugger, SHOWS_LOCALS, arena, error);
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

const struct rpc_function *debugger_find_function(struct debugger *debugger, const char *name, struct arena *arena,
                                                  GError **error)
{
    struct rpc_resolve_function resolve = {.name = name};
    struct rpc_evaluate scope;
    const struct rpc_reply *reply =
        debugger_scope(debugger, &scope, arena, error)
            ? client_call(debugger->client, (struct rpc_call){RPC_CALL_RESOLVE_FUNCTION, {&resolve}}, arena, error)
            : NULL;
    const struct rpc_resolve_function_reply *all = reply ? reply->resolve_function_reply : NULL;
    for (size_t i = 0; all && i < all->functions_count; i++) {
        if (all->functions[i].context_id != scope.context_id && scope.context_id)
            continue;
        if (all->functions_count > 1)
            show_note(debugger, "%zu functions have that name; this is the first", all->functions_count);
        return &all->functions[i];
    }
    if (all)
        error_set(error, STATUS_NOT_FOUND, "the selected process has no function named %s", name);
    return NULL;
}
