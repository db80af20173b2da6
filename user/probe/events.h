/* The system calls and signals that a probe names. Their numbers are keys of BPF's `event_sites`. */
#pragma once

#include "probe/plan.h"

/* signal:crash is that part of signal:fatal at which a thread can be stopped though it was not seized beforehand. */
#define CRASH_NAME "crash"

/* New arrays of struct event_point, whose parts live in the arena. */
GArray *events_of_system_calls(const char *pattern, struct arena *arena);
GArray *events_of_signals(const char *pattern, struct arena *arena);
