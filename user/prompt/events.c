/* What the service tells the debugger: hits wait in a queue, and the end of a step or a suspend is the outcome. */
#include "base/log.h"
#include "prompt/show.h"

struct hit {
    struct arena arena;
    const struct rpc_breakpoint_hit *event;
};

static void hit_destroy(void *item)
{
    struct hit *hit = item;
    arena_deinit(&hit->arena);
    g_free(hit);
}

void debugger_init(struct debugger *debugger, struct client *client, struct output_file *out, bool json)
{
    *debugger = (struct debugger){
        .client = client,
        .out = out,
        .json = json,
        .held = g_hash_table_new(NULL, NULL),
        .pending = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .log_formats = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .displays = g_ptr_array_new_with_free_func(g_free),
    };
}

void debugger_deinit(struct debugger *debugger)
{
    g_hash_table_unref(debugger->log_formats);
    g_ptr_array_unref(debugger->displays);
    g_queue_clear_full(&debugger->hits, hit_destroy);
    g_hash_table_unref(debugger->held);
    g_hash_table_unref(debugger->pending);
    arena_deinit(&debugger->outcome_arena);
}

static GList *find_hit(const struct debugger *debugger, uint64_t invocation_id, pid_t tid, uint64_t breakpoint_id)
{
    for (GList *link = debugger->hits.head; link; link = link->next) {
        const struct rpc_breakpoint_hit *event = ((struct hit *)link->data)->event;
        if ((!invocation_id || event->invocation->invocation_id == invocation_id) &&
            (!tid || event->invocation->tid == tid) && (!breakpoint_id || event->breakpoint_id == breakpoint_id))
            return link;
    }
    return NULL;
}

static void remove_hit(struct debugger *debugger, GList *link)
{
    hit_destroy(link->data);
    g_queue_delete_link(&debugger->hits, link);
}

static void forget_thread(struct debugger *debugger, const struct rpc_invocation *thread)
{
    for (GList *link; (link = find_hit(debugger, thread->invocation_id, 0, 0));)
        remove_hit(debugger, link);
    g_hash_table_remove(debugger->held, GSIZE_TO_POINTER(thread->invocation_id));
    if (thread->tid == debugger->tid)
        debugger->tid = 0;
}

static bool is_outcome(const struct debugger *debugger, const struct rpc_packet *packet)
{
    const struct rpc_event *event = &packet->event;
    if (!debugger->awaited || debugger->outcome)
        return false;
    if (!debugger->stepping)
        return packet->response && packet->response->request_id == debugger->awaited;
    return event->kind == RPC_EVENT_STEP_COMPLETED && event->step_completed->step_id == debugger->awaited &&
           event->step_completed->invocation->invocation_id == debugger->stepping;
}

/* What keeps the packet takes the arena, and leaves it empty. */
static void take_in(struct debugger *debugger, const struct rpc_packet *packet, struct arena *arena)
{
    const struct rpc_event *event = &packet->event;
    if (is_outcome(debugger, packet)) {
        arena_deinit(&debugger->outcome_arena);
        debugger->outcome = packet;
        debugger->outcome_arena = *arena;
        *arena = (struct arena){0};
    }
    if (event->kind == RPC_EVENT_BREAKPOINT_HIT) {
        g_queue_push_tail(&debugger->hits, g_memdup2(&(struct hit){*arena, event->breakpoint_hit}, sizeof(struct hit)));
        *arena = (struct arena){0};
    } else if (event->kind == RPC_EVENT_BREAKPOINT_LOGGED) {
        show_logged(debugger, event->breakpoint_logged);
    } else if (event->kind == RPC_EVENT_BREAKPOINT_RESOLVED) {
        g_hash_table_remove(debugger->pending, GSIZE_TO_POINTER(event->breakpoint_resolved->breakpoint->breakpoint_id));
    } else if (event->kind == RPC_EVENT_INVOCATION_UNREGISTERED) {
        forget_thread(debugger, event->invocation_unregistered->invocation);
    } else if (event->kind == RPC_EVENT_STOPS_MISSED) {
        g_autofree char *message = client_describe_missed_stops(event->stops_missed);
        log_warning("%s", message);
    } else if (event->kind == RPC_EVENT_WARNING && client_is_remote(debugger->client)) {
        log_warning("%s", event->warning->text ?: "");
    } else if (event->kind == RPC_EVENT_TARGETS_ENDED) {
        debugger->has_ended = true;
        debugger->exit_status = event->targets_ended->exit_status;
        debugger->missed_stops = event->targets_ended->missed_stops;
        show_end(debugger, event->targets_ended);
    } else if (event->kind == RPC_EVENT_SERVICE_SHUTDOWN && !debugger->has_ended) {
        debugger->leaving = true;
        show_note(debugger, "The service has shut down");
    }
}

void debugger_catch_up(struct debugger *debugger)
{
    auto_arena arena = {0};
    for (const struct rpc_packet *packet; (packet = client_take(debugger->client, &arena)); arena_reset(&arena))
        take_in(debugger, packet, &arena);
}

bool debugger_wait(struct debugger *debugger, bool (*done)(const struct debugger *debugger), GError **error)
{
    for (;;) {
        debugger_catch_up(debugger);
        if (done(debugger) || debugger->interrupted || debugger->leaving || debugger->has_ended)
            return true;
        if (!client_check(debugger->client, error) || !output_file_flush_in_order(debugger->out, error))
            return false;
        g_main_context_iteration(NULL, TRUE);
    }
}

void debugger_hold(struct debugger *debugger, const struct rpc_invocation *thread)
{
    g_hash_table_add(debugger->held, GSIZE_TO_POINTER(thread->invocation_id));
}

void debugger_select(struct debugger *debugger, const struct rpc_invocation *thread)
{
    debugger->tid = thread->tid;
    debugger->frame = 0;
    if (thread->frames_count)
        debugger_hold(debugger, thread);
}

bool debugger_show_hit(struct debugger *debugger, pid_t tid)
{
    GList *link = find_hit(debugger, 0, tid, 0);
    if (!link)
        return false;
    const struct rpc_breakpoint_hit *event = ((struct hit *)link->data)->event;
    debugger_select(debugger, event->invocation);
    show_stop(debugger, &(struct stop){"breakpoint", event->breakpoint_id, event->invocation, event->arguments,
                                       event->arguments_count, event->cause, event->cause_count});
    remove_hit(debugger, link);
    return true;
}

bool debugger_has_hit(const struct debugger *debugger, uint64_t invocation_id)
{
    return find_hit(debugger, invocation_id, 0, 0);
}

void debugger_drop_hits(struct debugger *debugger, uint64_t breakpoint_id)
{
    debugger_catch_up(debugger);
    for (GList *link; (link = find_hit(debugger, 0, 0, breakpoint_id)); remove_hit(debugger, link)) {
        const uint64_t *id = &((struct hit *)link->data)->event->invocation->invocation_id;
        struct rpc_resume_invocations resume = {.invocation_ids = id, .invocation_ids_count = 1};
        client_run(debugger->client, (struct rpc_call){RPC_CALL_RESUME_INVOCATIONS, {&resume}}, NULL);
    }
}

const struct rpc_invocation *debugger_stopped_thread(struct debugger *debugger, struct arena *arena, GError **error)
{
    if (!g_hash_table_size(debugger->held) && !debugger->is_visiting)
        debugger_show_hit(debugger, 0);
    if (!debugger->tid) {
        error_set(error, STATUS_FAILED_PRECONDITION, "%s",
                  debugger->has_ended ? "the target has ended"
                                      : "no thread is stopped; use break and continue, or suspend");
        return NULL;
    }
    const struct rpc_invocation *thread = client_find_thread(debugger->client, debugger->tid, arena, error);
    if (!thread)
        return NULL;
    if (!thread->frames_count) {
        error_set(error, STATUS_FAILED_PRECONDITION, "thread %d is running; suspend stops it", thread->tid);
        return NULL;
    }
    debugger_catch_up(debugger);
    if (!debugger->is_visiting)
        debugger_show_hit(debugger, thread->tid);
    /* Another session may have moved it. */
    debugger->frame = MIN(debugger->frame, thread->frames_count - 1);
    return thread;
}

bool debugger_scope(struct debugger *debugger, struct rpc_evaluate *scope, struct arena *arena, GError **error)
{
    const struct rpc_invocation *thread = debugger_stopped_thread(debugger, arena, debugger->has_ended ? error : NULL);
    if (!thread && debugger->tid)
        thread = client_find_thread(debugger->client, debugger->tid, arena, NULL);
    *scope = (struct rpc_evaluate){.invocation_id = thread && thread->frames_count ? thread->invocation_id : 0,
                                   .frame_index = debugger->frame,
                                   .context_id = thread ? thread->context_id : 0};
    return thread || !debugger->has_ended;
}
