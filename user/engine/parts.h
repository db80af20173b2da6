/*
 * Makes the parts of a run, wires them together, and destroys them. Only the engine sees them all: each part is given
 * just those below it that it needs.
 */
#pragma once

#include "attach/gate.h"
#include "engine/holds.h"
#include "engine/options.h"
#include "safeguard/watchdog.h"

/* Owns all that it points to. The parts point into it, so it must not move. */
struct parts {
    struct engine_options options;
    struct outlet outlet;
    struct tracking tracking;
    struct targets *targets;
    struct tracer *tracer;
    struct launcher *launcher;
    struct runtimes *runtimes;
    struct stacks *stacks;

    /* A run that only reads processes has none of these. */
    struct kernel *kernel;
    struct shared_state *shared;
    struct ring control;
    struct uprobe_set *uprobes;
    struct loader_gates *gates;
    struct copy_guard *copy_guard;
    struct watchdog *watchdog;
    struct site_table *sites;
    struct installations *installations;
    struct bindings *bindings;
    struct hardware_traps *traps;
    struct probes *probes;
    struct gatekeeper *gatekeeper;
    struct collectors *collectors;
    struct loop *loop;
    struct holds holds;
    unsigned gate_watch;
};

struct parts_setup {
    const struct engine_options *options;             /* copied */
    uint64_t file_limit;                              /* on open files, for a launched command */
    void (*on_tick)(void *user, uint64_t handled_ns); /* as in loop_setup */
    void *user;
};

/* After a failure some parts are NULL, and parts_deinit() must still be called. */
bool parts_init(struct parts *parts, const struct parts_setup *setup, GError **error);

/* The probes must have been detached. */
void parts_deinit(struct parts *parts);
