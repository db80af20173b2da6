/* What processes do besides running: perf's records of forks, execs, mappings and exits, which outlive the process. */
#pragma once

#include "kernel/perf_group.h"
#include "proc/proc.h"

enum change_kind {
    CHANGE_FORK, /* a new process, or a new thread if `parent_pid` is `pid` */
    CHANGE_EXEC,
    CHANGE_RENAME,
    CHANGE_MAPPING,
    CHANGE_EXIT, /* of one thread */
};

struct change {
    enum change_kind kind;
    uint64_t time_ns;
    pid_t pid, tid, parent_pid, parent_tid;
    struct proc_mapping mapping;
    char name[]; /* the thread's, or the mapping's path */
};

/* `wake` is called from the main context when a ring is filling up. */
struct sideband *sideband_create(bool follow, GSourceFunc wake, void *user, GError **error);
void sideband_destroy(struct sideband *sideband);

/* For the CPUs that are online and have none yet. */
bool sideband_open_rings(struct sideband *sideband, GError **error);

/* Whose changes are reported. */
struct perf_group *sideband_sources(struct sideband *sideband);

/* Moves what the kernel has written into the queue. Returns whether a ring has overflowed, and adds to `lost`. */
bool sideband_read(struct sideband *sideband, uint64_t *lost);

/* The oldest change in the queue, which keeps it; or NULL. */
const struct change *sideband_peek(const struct sideband *sideband);

/* Whether a change in the queue bears on what that process has mapped. */
bool sideband_has_mappings_of(const struct sideband *sideband, pid_t pid);

/* The oldest change in the queue if it is not later than `time_ns`, or NULL. The caller frees it. */
struct change *sideband_take(struct sideband *sideband, uint64_t time_ns);
