/* Calls that have been added up. */
#pragma once

#include "events/value.h"

#define OTHER_ROW_NAME "(other)"

struct histogram_bucket {
    __int128 low, high; /* [low, high) */
    uint64_t count;
};

/* One function's calls with one key. */
struct total {
    const char *module;
    const char *function;
    uint64_t count;
    const char *condition;   /* its probe's, or NULL */
    const char *until;       /* where its spans end, or NULL */
    const struct value *key; /* each part is named by its expression */
    size_t key_count;
    bool is_other; /* it stands for the keys that had no room, or for the rows beyond a limit */

    bool has_errors; /* they are system calls that were seen to end */
    uint64_t errors;

    unsigned inlined_sites;
    uint64_t inlined_hits; /* the part of `count` that is passes through inlined copies */
    bool is_unsplit;       /* that part is not known, as in an early capture */

    const char *amount; /* the expression whose values were added up; or NULL */
    bool is_duration, is_histogram;
    bool has_extremes; /* not without calls, nor in an early capture */
    __int128 sum, least, greatest;
    const struct histogram_bucket *buckets; /* rising; only those that are not empty */
    size_t bucket_count;
};

/* The rows have the same kind of key and amount, and the largest comes first. */
struct totals_event {
    const struct total *const *rows;
    size_t count;
    uint64_t from_ns, to_ns; /* of an interval; both 0 for a whole run */
};

/* By which rows are ranked, and have their shares. */
static inline __int128 total_size(const struct total *total)
{
    return total->amount && !total->is_histogram ? total->sum : total->count;
}
