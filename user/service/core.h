/* What the parts of the service share. Transports see only service.h. */
#pragma once

#include "registry/session.h"
#include "service/service.h"

struct service {
    struct engine *engine;
    struct registry *registry;
    struct service_options options;
    struct session_set sessions;
    bool is_waiting; /* for every session to be ready */
    bool has_targets;
    uint64_t missed_stops; /* as many as the sessions were told of */
    guint tick, settle_source;
    GHashTable *threads; /* invocation id -> struct debugged_thread */
    GArray *news;        /* the ids of those that have something to settle */
    struct suspender *suspender;
    GPtrArray *breakpoints; /* struct service_breakpoint, oldest first */
    struct profile *profile;
};

/* One request while it is handled. */
struct call {
    struct service *service;
    struct session *session;
    uint64_t request_id;
    struct rpc_call request;
    struct arena arena; /* for the reply */
    struct rpc_reply reply;
    bool is_deferred; /* the handler responds by itself, later */
};

typedef bool call_handler(struct call *call, GError **error);

/* Gives the call a reply of a kind, zeroed, for the handler to fill in. */
static inline void *call_reply(struct call *call, enum rpc_reply_kind kind)
{
    void *member = arena_alloc(&call->arena, 1, flat_member_type(&rpc_reply_type, kind)->size);
    call->reply = (struct rpc_reply){.kind = kind, .member = member};
    return member;
}

/* `why` is NULL on success. */
void service_respond(const struct session *session, uint64_t request_id, struct rpc_reply reply, const GError *why);
void service_broadcast(struct service *service, enum rpc_event_kind kind, const void *event);

/* Has the stops that were noted, and the targets' end, looked at once the engine's own call has returned. */
void service_settle_soon(struct service *service);

struct context *service_find_context(struct service *service, uint64_t id, GError **error);
