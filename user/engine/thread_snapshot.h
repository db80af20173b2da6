/* The stack of a running thread, which is frozen only while its registers and stack memory are copied. */
#pragma once

#include "engine/engine.h"

struct thread_snapshot {
    const struct invocation *invocation;
    struct unwind_frame *frames; /* the caller frees them; their modules last until the main context runs again */
    size_t frame_count;
    enum unwind_end end;
    uint64_t frozen_ns; /* in all: a deep stack takes a second, larger copy */
};

bool thread_snapshot_take(struct engine *engine, const struct invocation *invocation, struct thread_snapshot *snapshot,
                          GError **error);
