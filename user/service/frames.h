/* The frames of a stopped thread, inlined ones included, and the variables in them. */
#pragma once

#include "service/threads.h"

/* With its frames, if it has stopped. */
struct rpc_invocation frames_describe_thread(struct debugged_thread *thread, struct arena *arena);

/* Of the innermost frame. */
const struct wire_value *frames_arguments(struct debugged_thread *thread, struct arena *arena, size_t *count);

/* From a place in the named stack to the unwinder's frame, and to how far out from its innermost function that is. */
bool frames_locate(struct thread_stop *stop, uint32_t index, size_t *frame, unsigned *inline_depth, GError **error);

call_handler handle_list_invocation_locals;
call_handler handle_get_invocation_local;
call_handler handle_set_invocation_local;
call_handler handle_evaluate;
call_handler handle_get_registers;
