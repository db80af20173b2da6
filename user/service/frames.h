/* The frames of a stopped thread, inlined ones included, and the variables in them. */
#pragma once

#include "service/core.h"

/* With its frames, if it has stopped. */
struct rpc_invocation frames_describe_thread(struct debugged_thread *thread, struct arena *arena);

/* Of the innermost frame. */
const struct wire_value *frames_arguments(struct debugged_thread *thread, struct arena *arena, size_t *count);

/* One value for each expression, in the innermost frame. One that cannot be had is unavailable. */
const struct wire_value *frames_evaluate_all(struct debugged_thread *thread, char *const *expressions,
                                             struct arena *arena);

call_handler handle_list_invocation_locals;
call_handler handle_get_invocation_local;
call_handler handle_set_invocation_local;
call_handler handle_evaluate;
call_handler handle_describe_type;
call_handler handle_get_registers;
