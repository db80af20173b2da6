/* Which processes are targets: BPF's filter, and the perf events that follow them. */
#pragma once

#include "engine/internal.h"

struct targets *targets_create(void);
void targets_destroy(struct targets *targets);

/* An unknown process has appeared or exec'd: it is adopted if it lies in a wide target. */
void targets_consider(struct engine *engine, pid_t pid);

/* Adopts the processes of wide targets that are not known, and drops those that have left the cgroups. */
void targets_rescan(struct engine *engine);

/* Nothing reports a move between cgroups, so this looks for them. Call it now and then. */
void targets_upkeep(struct engine *engine);

/* Opens new perf events for a target that has lost them, and adopts the followed children that it has had since. */
bool targets_watch_again(struct engine *engine, pid_t pid);

void targets_forget(struct engine *engine, pid_t pid);

/* Whether the process was given by its id, or launched. */
bool targets_name(const struct engine *engine, const struct context *context);
bool targets_cover_thread(const struct engine *engine, const struct invocation *invocation);
