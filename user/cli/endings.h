/* What ends a run from outside: SIGTERM, SIGHUP, SIGINT and the time limit. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct endings {
    unsigned signals[3], timer;
    bool *ended;
    bool timed_out;
};

/* The main context sets `*interrupted` at SIGINT, and `*ended` at the others. */
void endings_init(struct endings *endings, bool *interrupted, bool *ended);

/* The duration counts from now; 0 is no limit. */
void endings_limit_time(struct endings *endings, uint64_t duration_ns);

/* The signals then have their default actions again. */
void endings_deinit(struct endings *endings);
