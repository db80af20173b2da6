/* Keeps contexts and invocations true: from /proc at first sight, and from the side band after that. */
#pragma once

#include "kernel/sideband.h"
#include "track/tracking.h"

/* Adds a live process as it is now. The context is the registry's. */
struct context *processes_adopt(struct tracking *tracking, pid_t pid, GError **error);

/* Reads a process again, which may have run another program since it was last seen. If it is gone, so is its context.
 */
bool processes_refresh(struct tracking *tracking, struct context *context, uint64_t time_ns);

enum change_outcome {
    CHANGE_APPLIED,
    CHANGE_OF_STRANGER, /* a process without a context has appeared, or run a new program */
    CHANGE_CUT_OFF,     /* the kernel has taken the process's perf events away, so no more changes will come */
};

enum change_outcome processes_apply(struct tracking *tracking, const struct change *change);

/* Frees the context. `has_ended` is false for a process that only stops being a target. */
void processes_remove(struct tracking *tracking, struct context *context, bool has_ended);

/* Forgets the regions and jobs that no record can need, now that those up to that time have been handled. */
void processes_forget_past(struct tracking *tracking, uint64_t handled_ns);
