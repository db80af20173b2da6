/* The cgroup v2 hierarchy, wherever it is mounted. Paths are inside it, and start with "/". */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Fails if no v2 hierarchy is mounted. */
struct cgroups *cgroups_open(GError **error);
void cgroups_destroy(struct cgroups *cgroups);

/* The path for what a user typed: a path in the hierarchy, or a directory under its mount. Caller frees. */
char *cgroups_resolve(struct cgroups *cgroups, const char *typed, GError **error);

/* The id that BPF reports, or 0. */
uint64_t cgroups_id_of_path(struct cgroups *cgroups, const char *path);

/* NULL if the cgroup is gone or out of sight. Caller frees. */
char *cgroups_path_of_id(struct cgroups *cgroups, uint64_t id);
char *cgroups_path_of_process(pid_t pid);

/* A new array of pid_t: the processes in the cgroup and below it. */
GArray *cgroups_list_processes(struct cgroups *cgroups, const char *path, GError **error);
