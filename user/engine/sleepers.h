/* Off-CPU samples: the stack on which a thread blocked, weighted by how long it stayed off the CPU. */
#pragma once

#include "engine/internal.h"

struct sleepers *sleepers_create(void);
void sleepers_destroy(struct sleepers *sleepers);

/* Takes in the threads that are blocked already, and so will not be seen to block. */
void sleepers_begin(struct engine *engine);

void sleepers_handle(struct engine *engine, struct context *context, const struct record *record);
void sleepers_forget(struct engine *engine, pid_t tid);
void sleepers_carry_over(struct engine *engine);

/* Reports the waits that are still going on, up to a time. They continue from there. */
void sleepers_report(struct engine *engine, uint64_t time_ns);
