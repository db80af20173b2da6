/* Sampling the targets into a capture that is kept in memory until a session takes it. */
#pragma once

#include "service/core.h"

call_handler handle_start_profiling;
call_handler handle_stop_profiling;

/* Ends and discards the profile if this session started it. */
void profiling_forget_session(struct service *service, const struct session *session);
