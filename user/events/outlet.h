/* Where a live run's events leave it: to a sink that may change, fall behind or fail. */
#pragma once

#include "events/tallies.h"

struct outlet {
    struct event_sink *sink; /* borrowed; NULL drops the events */
    struct tallies *tallies; /* borrowed */
    size_t max_backlog;      /* the bytes that may wait for a slow reader */
    GError *failure;         /* the run's first; whoever made the outlet frees it */
};

bool outlet_is_behind(const struct outlet *outlet);

/* False if the reader is too far behind to be given another event, which is then counted as lost. */
bool outlet_has_room(struct outlet *outlet);

/* If the sink fails in one of these, so does the run. */
void outlet_emit(struct outlet *outlet, const struct event *event);
void outlet_flush(struct outlet *outlet, uint64_t complete_ns);

/* The end of the sink's interval in which that time lies; UINT64_MAX if it has no intervals. */
uint64_t outlet_interval_end(const struct outlet *outlet, uint64_t time_ns);

/* Ends the run. Takes over the error. */
void outlet_fail(struct outlet *outlet, GError *error);
