/*
 * The stacks of a Go program's goroutines, none of which is stopped. One that waits is unwound between two readings of
 * its state, and one that runs is found on the thread that has it.
 */
#pragma once

#include "managed/goroutines.h"
#include "stacks/thread_snapshot.h"

struct goroutine_snapshot {
    struct goroutine goroutine;
    const struct stack *stack; /* as a thread_snapshot's; only [truncated] if it never kept still */
};

/* A new array of those, by id. Fails with STATUS_NOT_FOUND for a process that is no Go program. */
GArray *goroutine_snapshots_take(struct snapshotter *snapshotter, struct stacks *stacks, struct context *context,
                                 GError **error);
