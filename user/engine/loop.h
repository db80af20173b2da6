/*
 * Merges the kernel's rings by time, so that each record meets the registry as it stood when the record was made.
 * Contexts and modules come and go only inside this loop, and in the calls that add or drop a target. No part below
 * the engine can run it, so none of them ever has a context freed under it.
 */
#pragma once

#include "collect/collectors.h"
#include "track/targets.h"

/* The loop borrows all of these. */
struct loop_setup {
    struct kernel *kernel;
    struct tracking *tracking;
    struct targets *targets;
    struct runtimes *runtimes;
    struct collectors *collectors;
    struct outlet *outlet;
    unsigned tick_ms;
    /* From the main context, after each tick's records: all that happened before that time has been handled. */
    void (*on_tick)(void *user, uint64_t handled_ns);
    void *user;
    /* Now and then amid a long run of records. It must not add or remove a context. */
    void (*on_breather)(void *user);
    void *breather_user;
};

struct loop *loop_create(const struct loop_setup *setup, GError **error);
void loop_destroy(struct loop *loop);

/* Opens the perf events again if a CPU has come online. */
void loop_follow_cpus(struct loop *loop);

/* Handles all that has happened up to now. Any context or module may have gone afterwards. */
void loop_catch_up(struct loop *loop);

/* Whether the registry has that process with its present mappings, so that there is no need to catch up for them. */
bool loop_knows_mappings_of(struct loop *loop, pid_t pid);

enum {
    LARGEST_RECORD = MAX_STACK_BYTES + (256 << 10)
};
