/* The engine's parts, for each other. Nothing outside engine/ includes this. */
#pragma once

#include "engine/engine.h"
#include "engine/programs.h"
#include "engine/ring.h"

struct engine {
    struct engine_options options;
    struct registry *registry;
    struct files *files;
    struct tracer *tracer;
    struct targets *targets;
    struct stacks *stacks;
    struct probes *probes;
    struct site_table *sites;
    struct calls *calls;
    struct sleepers *sleepers;
    struct tallies *tallies;
    struct jobs *jobs;
    struct launch *launch; /* or NULL */
    struct jit_watch *jit; /* NULL without ENGINE_JIT */

    /* A run without features, which only looks at processes, has none of these. */
    struct programs *programs;
    struct shared_state *shared;
    struct sideband *sideband;
    struct uprobe_set *uprobes;
    struct loader_gates *gates;
    struct requests *gate_requests;
    struct copy_guard *copy_guard;
    struct watchdog *watchdog;
    struct ring events, control;

    struct event_sink *sink;
    struct arena event_arena; /* emptied after each record */
    GError *failure;
    bool started, draining, must_rescan;
    int wake_up_fd;
    uint64_t applied_ns; /* the time of the last change to a process */
    uint64_t drained_ns; /* all that happened before this has been handled */
    unsigned tick, events_watch, gate_watch;
    uint64_t last_upkeep_ns;
    uint64_t inherited_file_limit; /* snag raises its own, but not a launched command's */
};

/* Hands an event to the sink. If that fails, so does the run. */
void engine_emit(struct engine *engine, const struct event *event);

/* Ends the run. Takes over the error, and keeps the first. */
void engine_fail(struct engine *engine, GError *error);

/* Whether probes are attached for every process, and filtered in BPF. */
static inline bool engine_probes_everyone(const struct engine *engine)
{
    return engine->options.wide || engine->options.follow;
}
