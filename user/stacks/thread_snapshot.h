/*
 * The stacks of threads that are never stopped. One that is off the CPU is unwound between two looks, which show
 * whether it has run meanwhile. One that keeps running is caught by a timer, on whose tick BPF copies its stack.
 */
#pragma once

#include "stacks/stacks.h"
#include "track/targets.h"

struct thread_snapshot {
    const struct invocation *invocation;
    bool is_taken;       /* otherwise the thread was never still, and never ran long enough for the timer */
    char state;          /* as in /proc */
    int64_t system_call; /* that it is in; negative if none */
    bool is_whole;
    uint64_t own_sp; /* its stack pointer; in Go that of its goroutine, if it has left that for the thread's stack */
    /* Named, and valid until the main context runs again. Either can be empty. */
    const struct stack *user, *kernel;
};

/* Begins to load BPF programs of its own, which goes on while the caller finds its targets. */
struct snapshotter *snapshotter_create(void);
/* Waits for the programs. Borrows both parts. */
bool snapshotter_start(struct snapshotter *snapshotter, struct stacks *stacks, const struct targets *targets,
                       GError **error);
void snapshotter_destroy(struct snapshotter *snapshotter);
DEFINE_AUTO(snapshotter, snapshotter_destroy)

/* A new array of struct thread_snapshot, by tid, for the context's threads that are targets and have not ended. */
GArray *snapshotter_take(struct snapshotter *snapshotter, struct context *context, GError **error);
