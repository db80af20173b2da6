/*
 * What ends a run from outside: SIGTERM, SIGHUP, SIGINT and the time limit. A thread of its own waits for them, so
 * that they act at once, whatever the main thread is doing.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

/* The main context sets `*interrupted` at SIGINT and `*ended` at the others. If they are one flag, SIGINT ends too. */
struct endings *endings_create(bool *interrupted, bool *ended);

/* The signals then have their default actions again. */
void endings_destroy(struct endings *endings);
DEFINE_AUTO(endings, endings_destroy)

/* The duration counts from now; 0 is no limit. */
void endings_limit_time(struct endings *endings, uint64_t duration_ns);
bool endings_have_timed_out(const struct endings *endings);

/* What must not wait for the main thread. These run on the endings' own. Either may be NULL. */
struct ending_actions {
    void (*at_end)(void *user);
    void (*after_time_limit)(void *user); /* a moment later, for what the main thread usually does first */
    void *user;                           /* borrowed until other actions are set */
};

/* No call of the earlier actions is under way once this returns. */
void endings_set_actions(struct endings *endings, struct ending_actions actions);
