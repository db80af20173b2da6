/* Keeps the registry's jobs, and each context's place among them, in step with the cgroups. */
#pragma once

#include "proc/cgroup.h"
#include "registry/registry.h"

/* Borrows the registry. */
struct jobs *jobs_create(struct registry *registry);
void jobs_destroy(struct jobs *jobs);

/* The jobs' own. Fails if the machine has no cgroup v2. */
struct cgroups *jobs_cgroups(struct jobs *jobs, GError **error);

/* Puts a context where /proc says that it is. */
void jobs_place(struct jobs *jobs, struct context *context);

/*
 * The path of a cgroup that BPF saw a thread in, valid until the next of these calls; empty if unknown. Moves the
 * context, if there is one, to that job.
 */
const char *jobs_observe(struct jobs *jobs, struct context *context, uint64_t cgroup_id);
