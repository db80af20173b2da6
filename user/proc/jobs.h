/* Cgroups as the registry's jobs. */
#pragma once

#include "proc/cgroup.h"
#include "registry/registry.h"

/* The job of a cgroup, added with those above it where they are new. NULL if `path` is, or if the cgroup is gone. */
struct job *jobs_add_cgroup(struct registry *registry, struct cgroups *cgroups, const char *path);

/* The path of a job's cgroup. Caller frees. */
char *job_path(const struct job *job);
