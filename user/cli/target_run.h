/* Running an engine on a TARGET, into a sink, until it ends. */
#pragma once

#include "cli/target.h"

/*
 * Starts the engine, says "attached", runs until a signal, the duration or the targets' end, and finishes.
 * The sink gets `start` first and the summary last. Returns the exit status.
 */
int target_run(const struct target *target, struct engine *engine, struct event_sink *sink, struct start_event start,
               GError **error);
