/* The stack of a running thread, which is frozen only while its registers and stack memory are copied. */
#pragma once

#include "engine/engine.h"

struct thread_snapshot {
    const struct stack *stack; /* valid as long as what engine_name_stack() gives */
    enum unwind_end end;
    uint64_t frozen_ns; /* in all: a deep stack takes a second, larger copy */
};

bool thread_snapshot_take(struct engine *engine, const struct invocation *invocation, struct thread_snapshot *snapshot,
                          GError **error);
