/* What the prompt and the editors' adapter both ask of the service, each in several requests. */
#pragma once

#include "service/client.h"

/* `scope` gives the ids, and its own expression is ignored. */
const struct wire_value *client_evaluate(struct client *client, struct rpc_evaluate scope, const char *expression,
                                         struct arena *arena, GError **error);
const struct rpc_describe_type_reply *client_describe_type(struct client *client, struct rpc_evaluate scope,
                                                           const char *expression, struct arena *arena, GError **error);

/* A watch knows only globals. This gives an expression for it that names the same bytes as this one does in `scope`. */
const char *client_make_watchable(struct client *client, struct rpc_evaluate scope, const char *expression,
                                  struct arena *arena, GError **error);

/* A breakpoint of the client's own, which takes no number. Gives its id, or 0. */
uint64_t client_add_unnumbered(struct client *client, const char *probe, GError **error);

/* A front end sets the first unasked. The second keeps every thread under ptrace, so it has to be asked for. */
#define CRASHES "signal:crash"
#define FATAL_SIGNALS "signal:fatal"

/* The signal, if that is what a stop's `cause` is of; else NULL. */
const struct wire_value *cause_signal(const struct wire_value *cause, size_t count);
