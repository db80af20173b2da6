/* The request that steps a thread, and the events that tell of a hit and of a step's end. */
#pragma once

#include "service/core.h"

call_handler handle_step_invocation;

/* For struct threads_observer, with the service as its user. */
void stops_announce_hit(void *service, struct debugged_thread *thread, uint64_t breakpoint_id);
void stops_announce_step(void *service, struct debugged_thread *thread, uint64_t breakpoint_id);
