/* Cuts one stream by time into whole streams. Rotation, pushing and `snag top` all get their intervals from this. */
#pragma once

#include "events/event.h"

/*
 * `output` is given EVENT_START, the events and EVENT_SUMMARY of each interval in turn. The summaries add up to the
 * run's. The new sink owns `output`.
 */
struct event_sink *intervals_create(uint64_t period_ns, struct event_sink *output);

/* The `output` of such a sink, borrowed. */
const struct event_sink *intervals_output(const struct event_sink *sink);
