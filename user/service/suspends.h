/* The requests that list, suspend and resume threads. A suspend is answered when the last of its threads is done. */
#pragma once

#include "service/core.h"

call_handler handle_list_invocations;
call_handler handle_suspend_invocations;
call_handler handle_resume_invocations;

/* One thread of a request is no longer waited for. */
void suspends_finish_one(void *waiter, enum suspend_outcome outcome);
