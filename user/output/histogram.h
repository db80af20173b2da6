/* What a histogram says, and how it is drawn. */
#pragma once

#include "events/event.h"

struct percentile {
    const char *name; /* "p50" */
    unsigned per_mille;
};

enum {
    PERCENTILE_COUNT = 3
};

extern const struct percentile percentiles[PERCENTILE_COUNT];

/* The end of the bucket that holds the percentile, which is therefore below it. 0 for an empty histogram. */
__int128 histogram_percentile_bound(const struct total *histogram, unsigned per_mille);

/* The mean and the percentiles on one line, then a bar for each power of two. */
void histogram_append_text(GString *out, const struct total *histogram);

/* One of a row's values, and the mean of them all: as a duration, or as a number. */
void total_append_amount(GString *out, const struct total *total, __int128 amount);
void total_append_mean(GString *out, const struct total *total);
