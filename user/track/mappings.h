/* Turns a process's executable mappings into modules and regions. */
#pragma once

#include "track/tracking.h"

/* A time of 0 stands for what was there when snag came. */
void mappings_add(struct tracking *tracking, struct context *context, const struct proc_mapping *mapping,
                  uint64_t time_ns);

/* Only ends the regions that are mapped no more, which perf does not report. Returns whether a module has gone. */
bool mappings_prune(struct tracking *tracking, struct context *context, uint64_t time_ns);

/* Makes the context agree with /proc from `time_ns` on. */
bool mappings_scan(struct tracking *tracking, struct context *context, uint64_t time_ns, GError **error);
