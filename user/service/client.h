/*
 * One session of the debug service, the same in this process and through a socket. Packets wait in a queue until they
 * are taken. client_call() runs the main context, so none of this is for use inside a callback of it.
 */
#pragma once

#include "service/service.h"

struct client *client_open(struct service *service);
struct client *client_connect(const char *path, GError **error);

/* The service then releases what the session suspended or set. */
void client_destroy(struct client *client);
DEFINE_AUTO(client, client_destroy)

/* Whether the service is another process, whose stderr the user does not see. */
bool client_is_remote(const struct client *client);

/* Returns the request's id. The response comes from client_take(). */
uint64_t client_send(struct client *client, struct rpc_call call);

/*
 * Sends a request and waits for its reply, which is of the call's own kind or else a failure. Events that come
 * meanwhile stay in the queue. For a call without a reply, the result only tells of success.
 */
const struct rpc_reply *client_call(struct client *client, struct rpc_call call, struct arena *arena, GError **error);

/* The same, for a call whose reply is of no interest. */
bool client_run(struct client *client, struct rpc_call call, GError **error);

/* The oldest packet, or NULL if none has come. An event in it has the tables that its kind promises. */
const struct rpc_packet *client_take(struct client *client, struct arena *arena);

/* Fails once the connection is lost. The queue may still hold packets. */
bool client_check(const struct client *client, GError **error);

/* Fails with the status, unless that is absent. */
bool status_check(const struct rpc_status *status, GError **error);

/* The invocation with this tid, with its frames if it is stopped. */
const struct rpc_invocation *client_find_thread(struct client *client, pid_t tid, struct arena *arena, GError **error);

/* Undoes every suspension of one invocation. */
bool client_resume(struct client *client, uint64_t invocation_id, GError **error);

/* For the user. Caller frees. */
char *client_describe_missed_stops(const struct rpc_stops_missed *missed);
