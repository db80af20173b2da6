/* What a histogram of durations says, and how it is drawn. */
#pragma once

#include "events/event.h"

struct percentile {
    const char *name; /* "p50" */
    unsigned per_mille;
};

enum {
    PERCENTILE_COUNT = 4
};

extern const struct percentile percentiles[PERCENTILE_COUNT];

/* The end of the bucket that holds the percentile, which is therefore below it. 0 for an empty histogram. */
uint64_t histogram_percentile_bound(const struct count_event *histogram, unsigned per_mille);

/* The mean and the percentiles on one line, then a bar for each power of two. */
void histogram_append_text(GString *out, const struct count_event *histogram);
