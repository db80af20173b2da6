/* Which processes are targets: BPF's filter, and the perf events that follow them. */
#pragma once

#include "kernel/kernel.h"
#include "kernel/sideband.h"
#include "track/tracking.h"

struct targets_setup {
    struct tracking *tracking; /* borrowed, like the kernel */
    struct kernel *kernel;     /* NULL if there is no BPF */
    bool follow;               /* children of targets are targets */
    bool wide;                 /* cgroups and all processes may be added */
};

struct targets *targets_create(const struct targets_setup *setup);
void targets_destroy(struct targets *targets);
subscriber targets_hear;

bool targets_add_process(struct targets *targets, pid_t pid, GError **error);
bool targets_add_thread(struct targets *targets, pid_t tid, GError **error);
bool targets_add_cgroup(struct targets *targets, const char *path, GError **error);
bool targets_add_all(struct targets *targets, GError **error);
bool targets_drop_process(struct targets *targets, pid_t pid, GError **error);

/* Opens a group's events on every target, present and future. It is borrowed until it is removed, also on failure. */
bool targets_add_group(struct targets *targets, struct perf_group *group, GError **error);
bool targets_cover_cpus_anew(struct targets *targets, GError **error);
void targets_remove_group(struct targets *targets, struct perf_group *group);

/* Whether the children of targets inherit such events. */
bool targets_are_followed(const struct targets *targets);

void targets_apply(struct targets *targets, const struct change *change);

/* Reads every process again, after changes were lost. */
void targets_rescan(struct targets *targets);

/* Nothing reports a move between cgroups, so this looks for them. Call it now and then. */
void targets_upkeep(struct targets *targets);

/* Whether the process was given by its id, or launched. */
bool targets_name(const struct targets *targets, const struct context *context);
bool targets_cover_thread(const struct targets *targets, const struct invocation *invocation);
