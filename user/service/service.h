/*
 * The debug service: all the state of debugging, and no transport. Sessions share that state.
 * The messages are the structs that are generated from schemas/service.fbs. It runs on the engine's main context.
 */
#pragma once

#include "engine/engine.h"
#include "service.fbs.h"

struct service_options {
    /*
     * Put off engine_start(), and so hold a launched command, until there is a session and every session has sent
     * MakeReady. If sessions came and all left before that, the wait is aborted.
     */
    bool wait;
    /*
     * The targets have ended and TargetsEnded is sent (`why` is NULL), or the service cannot go on: STATUS_ABORTED
     * for an aborted wait. It must not destroy the service. May be NULL.
     */
    void (*on_end)(void *user, const GError *why);
    void *user;
};

/* The features that a service needs of its engine, which also needs `source_lines`. */
#define SERVICE_ENGINE_FEATURES (ENGINE_PROBES | ENGINE_TIMER | ENGINE_JIT)

/* Borrows an engine that has not been started, and which may have no target yet. Unless it waits, it starts it. */
struct service *service_create(struct engine *engine, const struct service_options *options, GError **error);

/* Lets every thread go, and removes the breakpoints. Close the sessions first. */
void service_destroy(struct service *service);
DEFINE_AUTO(service, service_destroy)

/* Sends ServiceShutdown to every session. */
void service_announce_shutdown(struct service *service);

/* The packet is borrowed for the call. A receiver only queues it: it neither blocks nor calls the service. */
typedef void packet_receiver(void *user, const struct rpc_packet *packet);

struct session *service_open_session(struct service *service, packet_receiver *receive, void *user);

/* Releases what the session suspended or set. No packet comes after this. */
void service_close_session(struct service *service, struct session *session);

/*
 * Exactly one response follows, during the call or later. The request is borrowed for the call. It comes from
 * flat_unpack(), so any string may be NULL, an enum may hold any number, and the call's kind may be none or unknown.
 */
void service_handle(struct service *service, struct session *session, const struct rpc_request *request);
