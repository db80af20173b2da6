/* Reading a capture from a file or a pipe. */
#pragma once

#include <stdio.h>

#include "events/event.h"

enum capture_state {
    CAPTURE_WHOLE,
    CAPTURE_TRUNCATED,
    CAPTURE_DAMAGED,
};

/*
 * Writes the capture's events to the sink: one whole stream, or one after another if captures were concatenated.
 * Of one that is truncated or damaged it writes what comes before, warns, and succeeds. `name` is for messages.
 */
bool capture_replay(FILE *input, const char *name, struct event_sink *sink, enum capture_state *state, GError **error);
