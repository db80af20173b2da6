/* What keeping the registry true needs, and what it knows of a context beyond the model. */
#pragma once

#include "events/tallies.h"
#include "track/announcer.h"

/* Borrows all its parts. */
struct tracking {
    struct registry *registry;
    struct files *files;
    struct jobs *jobs;
    struct tallies *tallies;
    struct announcer *announcer;
    bool follows_forks;         /* a child becomes a context */
    bool hears_changes;         /* otherwise /proc is read once, and that is all */
    uint64_t observed_since_ns; /* 0 until the run has started */
    uint64_t applied_ns;        /* the registry shows how things stood then */
};

/* Tracking owns it, and hands it from one context to the next at an exec. Others only read it. */
struct tracked {
    int root_fd;
    uint64_t scanned_ns;    /* /proc showed all changes before this */
    GPtrArray *mapped;      /* the modules of `mappings`, borrowed from the context */
    bool has_shadow_stack;  /* when it became a target */
    bool was_seen_starting; /* its program began while it was a target, so its libraries may be yet to come */
    bool is_in_exec;        /* its latest change was an exec */
};

static inline struct tracked *tracked_of(const struct context *context)
{
    return context->state;
}
