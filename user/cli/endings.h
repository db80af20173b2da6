/* What ends snag debug and snag serve from outside: SIGTERM, SIGHUP, SIGINT and the time limit. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct endings {
    unsigned sources[4];
    bool *ended;
    bool timed_out;
};

/* The main context sets `*interrupted` at SIGINT, and `*ended` at the others. A duration of 0 is no limit. */
void endings_init(struct endings *endings, uint64_t duration_ns, bool *interrupted, bool *ended);

/* The signals then have their default actions again. */
void endings_deinit(struct endings *endings);
