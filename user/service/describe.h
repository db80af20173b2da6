/* From the model to the service's messages. The results live in the arena, and borrow the model's strings. */
#pragma once

#include "events/stack.h"
#include "registry/breakpoint.h"
#include "registry/registry.h"
#include "service.fbs.h"

/* NULL for no error. */
const struct rpc_status *describe_status(const GError *why, struct arena *arena);

/* It costs as much as the module's own code has regions, however much other code has been generated. */
struct rpc_module describe_module(const struct context *context, const struct module *module);

struct rpc_context describe_context(const struct context *context, struct arena *arena);

/* Without frames. */
struct rpc_invocation describe_invocation(const struct invocation *invocation);

/* Copies the frame's strings. */
struct rpc_frame describe_frame(const struct frame *frame, struct arena *arena);

struct rpc_breakpoint describe_breakpoint(const struct breakpoint *breakpoint, struct arena *arena);
