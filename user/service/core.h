/* What the parts of the service share. Transports see only service.h. */
#pragma once

#include "debug/threads.h"
#include "registry/session.h"
#include "service/service.h"

/* A session's `client`. */
struct receiver {
    packet_receiver *receive; /* NULL while the session closes */
    void *user;
};

/* It borrows the engine and the registry, and owns the rest. */
struct service {
    struct engine *engine;
    struct registry *registry;
    struct service_options options;
    struct session_set sessions;
    bool is_waiting; /* for every session to be ready */
    bool has_targets;
    uint64_t missed_stops; /* as many as the sessions were told of */
    guint tick, settle_source;
    struct threads *threads;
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

/* What these find is borrowed for the present request. */
struct context *service_find_context(struct service *service, uint64_t id, GError **error);
struct invocation *service_find_invocation(struct service *service, uint64_t id, GError **error);
struct debugged_thread *service_find_stopped(struct service *service, uint64_t invocation_id, GError **error);

/* The process of a stopped thread; without a thread's id, that context; without either, the only one. */
struct context *service_find_subject(struct service *service, uint64_t invocation_id, uint64_t context_id,
                                     struct debugged_thread **thread, GError **error);
