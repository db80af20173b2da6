/* The commands that let threads run, and stop them. */
#include <string.h>

#include "base/log.h"
#include "prompt/show.h"
#include "service/inquiries.h"

static bool has_hit(const struct debugger *debugger)
{
    return debugger->hits.length;
}

static bool has_outcome(const struct debugger *debugger)
{
    return debugger->outcome;
}

/* `*outcome` is NULL if something else ended the wait. */
static bool await(struct debugger *debugger, uint64_t id, uint64_t stepping, const struct rpc_packet **outcome,
                  GError **error)
{
    debugger->awaited = id;
    debugger->stepping = stepping;
    bool waited = debugger_wait(debugger, has_outcome, error);
    debugger->awaited = 0;
    *outcome = g_steal_pointer(&debugger->outcome);
    return waited;
}

static bool make_ready(struct debugger *debugger, GError **error)
{
    if (debugger->is_ready)
        return true;
    debugger->is_ready = true;
    return client_run(debugger->client, (struct rpc_call){.kind = RPC_CALL_MAKE_READY}, error);
}

/* The invocations of a list of tids, as a new array. */
static GArray *parse_threads(struct debugger *debugger, const char *text, struct arena *arena, GError **error)
{
    g_autoptr(GArray) ids = debugger_parse_numbers(text, "a thread's id", G_MAXINT, error);
    for (size_t i = 0; ids && i < ids->len; i++) {
        uint64_t *id = &g_array_index(ids, uint64_t, i);
        const struct rpc_invocation *thread = client_find_thread(debugger->client, (pid_t)*id, arena, error);
        if (!thread)
            return NULL;
        *id = thread->invocation_id;
    }
    return g_steal_pointer(&ids);
}

static void show_suspended(struct debugger *debugger, const struct rpc_invocation *thread, struct arena *arena)
{
    struct rpc_list_invocation_locals list = {.invocation_id = thread->invocation_id};
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){RPC_CALL_LIST_INVOCATION_LOCALS, {&list}}, arena, NULL);
    struct stop stop = {.reason = "suspend", .thread = thread};
    if (reply) {
        stop.arguments = reply->list_invocation_locals_reply->arguments;
        stop.argument_count = reply->list_invocation_locals_reply->arguments_count;
    }
    show_stop(debugger, &stop);
}

/* Text shows only the selected thread, since there may be thousands. */
static void take_suspended(struct debugger *debugger, const struct rpc_suspend_invocations_reply *reply,
                           struct arena *arena)
{
    const struct rpc_invocation *chosen = NULL;
    for (size_t i = 0; i < reply->invocations_count; i++) {
        const struct rpc_invocation *thread = &reply->invocations[i];
        debugger_hold(debugger, thread);
        if (!chosen || thread->tid == debugger->tid)
            chosen = thread;
        if (debugger->json)
            show_suspended(debugger, thread, arena);
    }
    if (!chosen)
        return;
    debugger_select(debugger, chosen);
    if (!debugger->json)
        show_suspended(debugger, chosen, arena);
    if (reply->invocations_count > 1)
        show_note(debugger, "%zu threads are suspended; info threads lists them", reply->invocations_count);
}

/* `*reply` is NULL if the target ended first. It lasts until the next wait. */
static bool suspend_threads(struct debugger *debugger, const GArray *ids,
                            const struct rpc_suspend_invocations_reply **reply, GError **error)
{
    struct rpc_suspend_invocations suspend = {(uint64_t *)ids->data, ids->len};
    uint64_t request = client_send(debugger->client, (struct rpc_call){RPC_CALL_SUSPEND_INVOCATIONS, {&suspend}});
    const struct rpc_packet *outcome;
    *reply = NULL;
    if (!await(debugger, request, 0, &outcome, error))
        return false;
    if (!outcome && debugger->interrupted) {
        struct rpc_resume_invocations cancel = {(uint64_t *)ids->data, ids->len, false};
        return client_run(debugger->client, (struct rpc_call){RPC_CALL_RESUME_INVOCATIONS, {&cancel}}, error) &&
               fail(error, STATUS_CANCELLED, "the suspend is cancelled");
    }
    if (outcome && outcome->response->reply.kind == RPC_REPLY_SUSPEND_INVOCATIONS_REPLY)
        *reply = outcome->response->reply.suspend_invocations_reply;
    return !outcome || status_check(outcome->response->status, error);
}

bool debug_suspend(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    g_autoptr(GArray) ids = parse_threads(debugger, argument, arena, error);
    const struct rpc_suspend_invocations_reply *reply;
    if (!ids || !suspend_threads(debugger, ids, &reply, error))
        return false;
    if (reply)
        take_suspended(debugger, reply, arena);
    return true;
}

bool debugger_visit_threads(struct debugger *debugger, const char *tids, debug_line_runner *run, const char *line,
                            GError **error)
{
    auto_arena arena = {0};
    g_autoptr(GArray) ids = parse_threads(debugger, tids, &arena, error);
    const struct rpc_suspend_invocations_reply *reply;
    if (!ids || !suspend_threads(debugger, ids, &reply, error))
        return false;
    /* The command may wait for an outcome of its own. */
    auto_arena kept G_GNUC_UNUSED = debugger->outcome_arena;
    debugger->outcome_arena = (struct arena){0};
    pid_t tid = debugger->tid;
    uint32_t frame = debugger->frame;
    size_t failures = 0;
    for (size_t i = 0; reply && i < reply->invocations_count; i++) {
        const struct rpc_invocation *thread = &reply->invocations[i];
        g_autoptr(GError) why = NULL;
        debugger->tid = thread->tid;
        debugger->frame = 0;
        debugger->is_visiting = true;
        show_thread_heading(debugger, thread);
        if (!debugger->interrupted && !run(debugger, line, &why)) {
            show_note(debugger, "%.*s", (int)strcspn(why->message, "\n"), why->message);
            failures++;
        }
        struct rpc_resume_invocations resume = {&thread->invocation_id, 1, false};
        client_run(debugger->client, (struct rpc_call){RPC_CALL_RESUME_INVOCATIONS, {&resume}}, NULL);
    }
    debugger->is_visiting = false;
    debugger->tid = tid;
    debugger->frame = frame;
    return !failures || failures < reply->invocations_count ||
           fail(error, STATUS_FAILED_PRECONDITION, "'%s' failed in every thread", line);
}

/* Ctrl-C, while threads run for a command. */
static bool answer_interrupt(struct debugger *debugger, struct arena *arena, GError **error)
{
    if (!debugger->interrupted || debugger->leaving || debugger->has_ended)
        return true;
    debugger->interrupted = false;
    return debug_suspend(debugger, "", arena, error);
}

static GArray *held_threads(const struct debugger *debugger)
{
    GArray *ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, debugger->held);
    for (void *key; g_hash_table_iter_next(&iterator, &key, NULL);)
        g_array_append_vals(ids, &(uint64_t){GPOINTER_TO_SIZE(key)}, 1);
    return ids;
}

void debugger_catch_crashes(struct debugger *debugger)
{
    g_autoptr(GError) why = NULL;
    if (!client_add_unnumbered(debugger->client, CRASHES, &why) && why->code == STATUS_UNAVAILABLE)
        log_note("%s", why->message);
}

bool debug_continue(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena, GError **error)
{
    if (debugger->has_ended) {
        show_note(debugger, "The target has ended already");
        return true;
    }
    /* First, because a service behind a socket may be gone soon after the target runs. */
    if (!make_ready(debugger, error))
        return false;
    g_autoptr(GArray) ids = held_threads(debugger);
    g_hash_table_remove_all(debugger->held);
    for (unsigned i = 0; i < ids->len; i++) {
        uint64_t id = g_array_index(ids, uint64_t, i);
        /* It is no failure if the thread has ended, or another session has resumed it. */
        if (!debugger_has_hit(debugger, id))
            client_resume(debugger->client, id, NULL);
    }
    return debugger_wait(debugger, has_hit, error) &&
           (debugger_show_hit(debugger, 0) || answer_interrupt(debugger, arena, error));
}

static void forget_running(struct debugger *debugger, struct arena *arena)
{
    const struct rpc_reply *reply =
        client_call(debugger->client, (struct rpc_call){.kind = RPC_CALL_LIST_INVOCATIONS}, arena, NULL);
    for (size_t i = 0; reply && i < reply->list_invocations_reply->invocations_count; i++) {
        const struct rpc_invocation *thread = &reply->list_invocations_reply->invocations[i];
        if (!thread->suspension_depth)
            g_hash_table_remove(debugger->held, GSIZE_TO_POINTER(thread->invocation_id));
    }
}

bool debug_resume(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    while (debugger_show_hit(debugger, 0))
        continue;
    g_autoptr(GArray) ids = *argument ? parse_threads(debugger, argument, arena, error) : held_threads(debugger);
    if (!ids || !make_ready(debugger, error))
        return false;
    struct rpc_resume_invocations resume = {(uint64_t *)ids->data, ids->len, false};
    if (ids->len && !client_run(debugger->client, (struct rpc_call){RPC_CALL_RESUME_INVOCATIONS, {&resume}}, error))
        return false;
    forget_running(debugger, arena);
    return true;
}

/* Clears `*goes_on` unless the step went as it was asked to. */
static bool step_once(struct debugger *debugger, struct rpc_step_invocation step, bool *goes_on, struct arena *arena,
                      GError **error)
{
    *goes_on = false;
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, error);
    if (!thread)
        return false;
    step.invocation_id = thread->invocation_id;
    step.frame_index = step.mode == RPC_STEP_MODE_OUT ? debugger->frame : 0;
    /* Every session hears of every step, so the id has to differ from theirs. */
    step.step_id = (uint64_t)g_random_int() << 1 | 1;
    const struct rpc_packet *outcome;
    if (!client_run(debugger->client, (struct rpc_call){RPC_CALL_STEP_INVOCATION, {&step}}, error) ||
        !await(debugger, step.step_id, step.invocation_id, &outcome, error))
        return false;
    if (!outcome)
        return answer_interrupt(debugger, arena, error);
    const struct rpc_step_completed *done = outcome->event.step_completed;
    if (done->status && done->status->code == RPC_CODE_ABORTED) {
        show_note(debugger, "Thread %d has ended", thread->tid);
        return true;
    }
    if (!status_check(done->status, error))
        return false;
    debugger_select(debugger, done->invocation);
    show_stop(debugger,
              &(struct stop){done->breakpoint_id ? "breakpoint" : "step", done->breakpoint_id, done->invocation,
                             done->arguments, done->arguments_count, done->cause, done->cause_count});
    if (done->result)
        show_value(debugger, "retval", done->result);
    for (size_t i = 0; i < done->further_results_count; i++)
        show_value(debugger, done->further_results[i].name ?: "retval", &done->further_results[i]);
    *goes_on = !done->breakpoint_id;
    return true;
}

static bool step_times(struct debugger *debugger, enum rpc_step_mode mode, const char *argument, struct arena *arena,
                       GError **error)
{
    uint64_t count = 1;
    if (*argument && !debugger_parse_number(argument, "a count", G_MAXINT, &count, error))
        return false;
    for (bool goes_on = true; goes_on && count && !debugger->interrupted; count--) {
        arena_reset(arena);
        if (!step_once(debugger, (struct rpc_step_invocation){.mode = mode}, &goes_on, arena, error))
            return false;
    }
    return true;
}

bool debug_stepi(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return step_times(debugger, RPC_STEP_MODE_INSTRUCTION, argument, arena, error);
}

bool debug_step(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return step_times(debugger, RPC_STEP_MODE_INTO, argument, arena, error);
}

bool debug_next(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return step_times(debugger, RPC_STEP_MODE_OVER, argument, arena, error);
}

bool debug_finish(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return step_times(debugger, RPC_STEP_MODE_OUT, argument, arena, error);
}

bool debug_until(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    struct rpc_step_invocation step = {.mode = RPC_STEP_MODE_TO_LINE};
    const char *colon = strrchr(argument, ':');
    if (*argument == '*') {
        step.mode = RPC_STEP_MODE_TO_ADDRESS;
        if (!debugger_parse_number(argument + 1, "an address", G_MAXUINT64, &step.address, error))
            return false;
    } else if (*argument) {
        uint64_t line;
        if (!debugger_parse_number(colon ? colon + 1 : argument, "LINE, FILE:LINE or *ADDRESS", G_MAXINT, &line, error))
            return false;
        step.line = line;
        step.file = colon ? arena_copy(arena, argument, colon - argument) : NULL;
    }
    return step_once(debugger, step, &(bool){false}, arena, error);
}

bool debug_quit(struct debugger *debugger, const char *argument G_GNUC_UNUSED, struct arena *arena G_GNUC_UNUSED,
                GError **error G_GNUC_UNUSED)
{
    debugger->leaving = debugger->has_quit = true;
    return true;
}

bool debug_detach(struct debugger *debugger, const char *argument, struct arena *arena, GError **error)
{
    return debug_quit(debugger, argument, arena, error) && (debugger->has_ended || make_ready(debugger, error));
}
