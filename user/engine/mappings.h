/* Turns a process's executable mappings into modules and regions. */
#pragma once

#include "engine/internal.h"
#include "proc/proc.h"

/* A time of 0 stands for what was there when snag came. */
struct module *mappings_add(struct engine *engine, struct context *context, const struct proc_mapping *mapping,
                            uint64_t time_ns);

/* Makes the context agree with /proc from `time_ns` on. Only this sees what was unmapped: perf does not report that. */
bool mappings_scan(struct engine *engine, struct context *context, uint64_t time_ns, GError **error);
