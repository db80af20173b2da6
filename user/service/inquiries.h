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

#define FATAL_SIGNALS "signal:fatal"

/*
 * Whether no breakpoint is set, so that whoever waits for a stop is waiting for a crash. Only then, or when asked to,
 * does a front end catch the fatal signals of a process that it did not launch, since that keeps it under ptrace.
 */
bool client_awaits_only_crash(struct client *client);

/* The signal, if that is what a stop's `cause` is of; else NULL. */
const struct wire_value *cause_signal(const struct wire_value *cause, size_t count);
