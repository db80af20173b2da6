/* Keeps the registry's jobs, and each context's place among them, in step with the cgroups. */
#pragma once

#include "engine/internal.h"
#include "proc/cgroup.h"

struct jobs *jobs_create(void);
void jobs_destroy(struct jobs *jobs);

/* Fails if the machine has no cgroup v2. */
struct cgroups *jobs_cgroups(struct jobs *jobs, GError **error);

/* Puts a context where /proc says that it is. */
void jobs_place(struct engine *engine, struct context *context);

/* The path of a cgroup that BPF saw a thread in; empty if unknown. Moves the context, if any, to that job. */
const char *jobs_observe(struct engine *engine, struct context *context, uint64_t cgroup_id);
