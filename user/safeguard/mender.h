/*
 * Serves BPF's requests to search memory for copied traps. A target whose copy is not mended dies, so this is a process
 * of its own, which goes on when snag is paused. It holds no probe, and ends with the thread that started it.
 */
#pragma once

#include "kernel/kernel.h"
#include "safeguard/trap_table.h"

/* Borrows both. */
struct mender *mender_start(struct kernel *kernel, const struct trap_table *traps, GError **error);
void mender_stop(struct mender *mender);
