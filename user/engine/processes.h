/* Keeps contexts and invocations true: from /proc at first sight, and from the side band after that. */
#pragma once

#include "engine/internal.h"
#include "engine/sideband.h"

/* A context's `state`. It passes from one context to the next at an exec. */
struct process {
    int root_fd;
    uint64_t scanned_ns; /* /proc showed all changes before this */
    GPtrArray *mapped;   /* the modules of `mappings`, borrowed from the context */
    uint64_t next_prune_ns;
    bool has_shadow_stack;   /* when it became a target */
    bool was_seen_starting;  /* its program began while it was a target, so its libraries may be yet to come */
    bool is_in_exec;         /* its latest change was an exec */
    bool has_stray_children; /* forked lately, not followed, and still carrying our traps */
};

/* Adds a live process as it is now. */
struct context *processes_adopt(struct engine *engine, pid_t pid, GError **error);

void processes_apply(struct engine *engine, const struct change *change);

/* Reads every process again, after changes were lost. */
void processes_rescan(struct engine *engine);

/* `has_ended` is false for a process that only stops being a target. */
void processes_remove(struct engine *engine, struct context *context, bool has_ended);

/* A thread through which the process's memory and /proc entries can be reached. */
pid_t processes_live_thread(const struct context *context);
