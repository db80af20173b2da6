#include "service/suspends.h"

#include "service/describe.h"
#include "service/frames.h"

/* Each of its suspensions belongs to its session, so it ends before that does. */
struct pending_suspend {
    struct service *service;
    const struct session *session;
    uint64_t request_id;
    GArray *invocation_ids;
    unsigned unfinished;
    GError *failure;
};

static int compare_ids(const void *first, const void *second)
{
    uint64_t a = (*(struct invocation *const *)first)->id, b = (*(struct invocation *const *)second)->id;
    return (a > b) - (a < b);
}

static void add_invocations(struct service *service, GPtrArray *invocations, const struct context *context)
{
    GHashTableIter iter;
    gpointer invocation;
    g_hash_table_iter_init(&iter, context->invocations);
    while (g_hash_table_iter_next(&iter, NULL, &invocation))
        if (targets_cover_thread(engine_targets(service->engine), invocation) ||
            threads_find(service->threads, invocation))
            g_ptr_array_add(invocations, invocation);
}

/* Those with these ids, each once; or, for none, all. */
static GPtrArray *select_invocations(struct service *service, const uint64_t *ids, size_t count, GError **error)
{
    g_autoptr(GPtrArray) invocations = g_ptr_array_new();
    g_autoptr(GPtrArray) contexts = registry_contexts(service->registry);
    for (guint i = 0; count == 0 && i < contexts->len; i++)
        add_invocations(service, invocations, contexts->pdata[i]);
    g_ptr_array_sort(invocations, compare_ids);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < count; i++) {
        struct invocation *invocation = service_find_invocation(service, ids[i], error);
        if (!invocation)
            return NULL;
        if (g_hash_table_add(seen, invocation))
            g_ptr_array_add(invocations, invocation);
    }
    return g_steal_pointer(&invocations);
}

bool handle_list_invocations(struct call *call, GError **error)
{
    uint64_t context_id = call->request.list_invocations->context_id;
    if (context_id && !service_find_context(call->service, context_id, error))
        return false;
    pid_t tid = call->request.list_invocations->tid;
    g_autoptr(GPtrArray) invocations = tid ? g_ptr_array_new() : select_invocations(call->service, NULL, 0, NULL);
    if (tid && registry_find_thread(call->service->registry, tid))
        g_ptr_array_add(invocations, registry_find_thread(call->service->registry, tid));
    struct rpc_invocation *described = arena_new(&call->arena, struct rpc_invocation, invocations->len);
    size_t count = 0;
    for (guint i = 0; i < invocations->len; i++) {
        const struct invocation *invocation = invocations->pdata[i];
        struct debugged_thread *thread = threads_find(call->service->threads, invocation);
        if (!context_id || invocation->context->id == context_id)
            described[count++] =
                thread ? frames_describe_thread(thread, &call->arena) : describe_invocation(invocation);
    }
    struct rpc_list_invocations_reply *reply = call_reply(call, RPC_REPLY_LIST_INVOCATIONS_REPLY);
    *reply = (struct rpc_list_invocations_reply){described, count};
    return true;
}

static void respond(struct pending_suspend *pending)
{
    auto_arena arena = {0};
    struct rpc_invocation *described = arena_new(&arena, struct rpc_invocation, pending->invocation_ids->len);
    struct rpc_suspend_invocations_reply reply = {.invocations = described};
    for (guint i = 0; !pending->failure && i < pending->invocation_ids->len; i++) {
        struct debugged_thread *thread =
            service_find_stopped(pending->service, g_array_index(pending->invocation_ids, uint64_t, i), NULL);
        if (thread)
            described[reply.invocations_count++] = frames_describe_thread(thread, &arena);
    }
    if (!pending->failure && pending->invocation_ids->len > 0 && reply.invocations_count == 0)
        error_set(&pending->failure, STATUS_NOT_FOUND, "the threads ended before they stopped");
    service_respond(pending->session, pending->request_id,
                    (struct rpc_reply){.kind = RPC_REPLY_SUSPEND_INVOCATIONS_REPLY, .member = &reply},
                    pending->failure);
}

void suspends_finish_one(void *waiter, enum suspend_outcome outcome)
{
    struct pending_suspend *pending = waiter;
    if (outcome == SUSPEND_CANCELLED && !pending->failure)
        error_set(&pending->failure, STATUS_CANCELLED, "a thread was resumed before it had stopped");
    if (--pending->unfinished > 0)
        return;
    respond(pending);
    g_array_unref(pending->invocation_ids);
    g_clear_error(&pending->failure);
    g_free(pending);
}

/* All are suspended, or none. A thread that has just ended is left out. */
bool handle_suspend_invocations(struct call *call, GError **error)
{
    const struct rpc_suspend_invocations *request = call->request.suspend_invocations;
    g_autoptr(GPtrArray) invocations =
        select_invocations(call->service, request->invocation_ids, request->invocation_ids_count, error);
    if (!invocations)
        return false;
    struct pending_suspend *pending = g_new(struct pending_suspend, 1);
    *pending = (struct pending_suspend){
        .service = call->service,
        .session = call->session,
        .request_id = call->request_id,
        .invocation_ids = g_array_new(false, false, sizeof(uint64_t)),
        .unfinished = 1,
    };
    call->is_deferred = true;
    guint taken = 0;
    for (; taken < invocations->len && !pending->failure; taken++) {
        struct invocation *invocation = invocations->pdata[taken];
        g_array_append_val(pending->invocation_ids, invocation->id);
        pending->unfinished++;
        if (!threads_suspend(call->service->threads, invocation, call->session, pending, &pending->failure))
            pending->unfinished--;
        if (pending->failure && pending->failure->code == STATUS_NOT_FOUND)
            g_clear_error(&pending->failure);
    }
    for (guint i = 0; pending->failure && i < taken; i++) {
        struct debugged_thread *thread = threads_find(call->service->threads, invocations->pdata[i]);
        if (thread)
            threads_resume(thread, call->session, false);
    }
    suspends_finish_one(pending, SUSPEND_STOPPED);
    return true;
}

bool handle_resume_invocations(struct call *call, GError **error)
{
    const struct rpc_resume_invocations *request = call->request.resume_invocations;
    g_autoptr(GPtrArray) invocations =
        select_invocations(call->service, request->invocation_ids, request->invocation_ids_count, error);
    if (!invocations)
        return false;
    for (guint i = 0; request->invocation_ids_count > 0 && i < invocations->len; i++) {
        const struct invocation *invocation = invocations->pdata[i];
        if (invocation->suspension_depth == 0)
            return fail(error, STATUS_FAILED_PRECONDITION, "thread %d is not suspended", invocation->tid);
    }
    for (guint i = 0; i < invocations->len; i++) {
        const struct invocation *invocation = invocations->pdata[i];
        if (invocation->suspension_depth > 0)
            threads_resume(threads_find(call->service->threads, invocation), call->session, request->fully);
    }
    return true;
}
