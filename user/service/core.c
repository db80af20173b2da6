#include "service/core.h"

#include <inttypes.h>

#include "service/describe.h"

static void send_packet(const struct session *session, const struct rpc_packet *packet)
{
    const struct receiver *receiver = session->client;
    if (receiver->receive)
        receiver->receive(receiver->user, packet);
}

void service_respond(const struct session *session, uint64_t request_id, struct rpc_reply reply, const GError *why)
{
    auto_arena arena = {0};
    struct rpc_response response = {.request_id = request_id, .status = describe_status(why, &arena)};
    if (!why)
        response.reply = reply;
    send_packet(session, &(struct rpc_packet){.response = &response});
}

void service_broadcast(struct service *service, enum rpc_event_kind kind, const void *event)
{
    struct rpc_packet packet = {.event = {.kind = kind, .member = event}};
    for (guint i = 0; i < service->sessions.sessions->len; i++)
        send_packet(service->sessions.sessions->pdata[i], &packet);
}

struct context *service_find_context(struct service *service, uint64_t id, GError **error)
{
    struct context *context = registry_find_context(service->registry, id);
    if (!context)
        error_set(error, STATUS_NOT_FOUND, "there is no context with the id %" PRIu64 "; it may have ended", id);
    return context;
}

struct invocation *service_find_invocation(struct service *service, uint64_t id, GError **error)
{
    struct invocation *invocation = registry_find_invocation(service->registry, id);
    if (!invocation)
        error_set(error, STATUS_NOT_FOUND, "there is no thread with the id %" PRIu64 "; it may have ended", id);
    return invocation;
}

struct debugged_thread *service_find_stopped(struct service *service, uint64_t invocation_id, GError **error)
{
    struct invocation *invocation = service_find_invocation(service, invocation_id, error);
    struct debugged_thread *thread = threads_find(service->threads, invocation);
    if (thread && thread->stop)
        return thread;
    if (invocation)
        error_set(error, STATUS_FAILED_PRECONDITION, "thread %d is running; suspend it first", invocation->tid);
    return NULL;
}

struct context *service_find_subject(struct service *service, uint64_t invocation_id, uint64_t context_id,
                                     struct debugged_thread **thread, GError **error)
{
    *thread = invocation_id ? service_find_stopped(service, invocation_id, error) : NULL;
    if (invocation_id)
        return *thread ? (*thread)->invocation->context : NULL;
    if (context_id)
        return service_find_context(service, context_id, error);
    g_autoptr(GPtrArray) contexts = registry_contexts(service->registry);
    if (contexts->len != 1)
        error_set(error, STATUS_FAILED_PRECONDITION, "%s",
                  contexts->len ? "there are several processes; select a thread of one" : "there is no target");
    return contexts->len == 1 ? contexts->pdata[0] : NULL;
}
