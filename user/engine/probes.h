/* The user's probes: which modules of which contexts each one is placed in, as those come and go. */
#pragma once

#include "engine/placement.h"

struct probe {
    struct breakpoint breakpoint; /* first, so that a pointer to one is a pointer to the other */
    struct probe_request request;
    struct probe_spec *spec; /* NULL for a probe at an address */
    uint32_t index;          /* in shared_state.probes */
    GPtrArray *placements;
    char *path;                /* a MODULE that is a path, made absolute */
    struct binary *named_file; /* the file at that path, if there is one */
    GPtrArray *searched;       /* the binaries in which it found nothing, until it resolves */
    GError *refusal;           /* why something that matched has no sites; not reported yet */
    bool is_detached;          /* for firing too often, or at the end */
    bool is_hopeless;          /* and has been reported as such */
};

struct probes {
    GPtrArray *all; /* struct probe, oldest first */
    uint32_t next_index;
    uint64_t last_number; /* people type the ids of their probes, so those count from 1 */
};

struct probes *probes_create(void);
void probes_destroy(struct engine *engine);

static inline bool probe_defers_calls(const struct probe *probe)
{
    return probe->spec && probe->spec->condition && expr_needs_return(probe->spec->condition);
}

/* Records that the probe has these sites in a context, and tells its owner. */
void probe_resolve(struct probe *probe, struct context *context, struct module *module, const struct plan *plan);

void probes_begin_process(struct engine *engine, struct context *context);
void probes_module_mapped(struct engine *engine, struct context *context, struct module *module, uint64_t time_ns);
void probes_end_context(struct engine *engine, struct context *context);
void probes_detach_process(struct engine *engine, pid_t pid);

/* Whether a module that is loaded later could match a probe; and whether that is worth holding this context for. */
bool probes_may_await_modules(const struct engine *engine);
/* Where they do not, that holds for as long as the anchors that this adds stay mapped. */
bool probes_await_modules(const struct engine *engine, const struct context *context, struct gate_anchors *anchors);

/* Reports what has been refused since the last call. A probe that is left with no hope fails the run. */
void probes_settle(struct engine *engine);

/* Detaches, and tells of, the probes that the watchdog has lifted for firing too often. */
void probes_detach_too_frequent(struct engine *engine);
void probes_detach_all(struct engine *engine);
