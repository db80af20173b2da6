/* A sink that takes whole streams one after another, and passes on the events that a filter keeps as one stream. */
#pragma once

#include "base/cleanup.h"
#include "events/event.h"
#include "output/frame_filter.h"

/* An event must meet all that is set. */
struct event_filter {
    GArray *pids, *tids; /* of pid_t; any of them */
    GPtrArray *comms;    /* globs, for the thread's name or its process's; any of them */
    const char *cgroup;  /* that one, or one below it */
    uint64_t from_ns;    /* after the start of the first stream */
    uint64_t to_ns;
    bool keeps_intervals; /* otherwise all totals are added up */
    bool has_one_clock;   /* the times of later streams are moved to the first stream's clock */
    struct frame_rules frames;
};

/* Both are borrowed. */
struct merge *merge_create(const struct event_filter *filter, struct event_sink *output);
void merge_destroy(struct merge *merge);
DEFINE_AUTO(merge, merge_destroy)

/* Refuses a stream whose weights mean something else than those before it. */
struct event_sink *merge_input(struct merge *merge);

/* Ends the output's stream with the sum of the summaries, which lives as long as the merge. The next starts anew. */
const struct summary_event *merge_finish(struct merge *merge, GError **error);

enum profile_kind merge_profile(const struct merge *merge);
