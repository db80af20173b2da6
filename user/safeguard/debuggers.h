/*
 * Other debuggers on whatever has snag's traps. One that sets a breakpoint on a uprobe takes the trap for the program's
 * own byte, and writes it back when it leaves, which kills the program if the uprobe has gone by then. So a process
 * that is being debugged has no uprobes. Nor has one under a translator such as valgrind, which would translate the
 * traps. Once there are uprobes for everyone, all processes are looked at. Any thread may call these.
 */
#pragma once

#include "kernel/uprobe_links.h"

/* `gap_count` is borrowed, and counts the debuggers for which uprobes were lifted. */
struct debuggers *debuggers_create(__u64 *gap_count);
void debuggers_destroy(struct debuggers *debuggers);

/* Has a process looked at in each poll. One with uprobes of its own is watched once it is asked about. */
void debuggers_watch(struct debuggers *debuggers, pid_t pid);
void debuggers_forget(struct debuggers *debuggers, pid_t pid);

/* Looks at one process now, and at the others unless that was too recent. Both return whether something has changed. */
bool debuggers_look_at(struct debuggers *debuggers, pid_t pid);
bool debuggers_poll(struct debuggers *debuggers);

/* Whether the uprobes would reach no process that is being debugged. Says so, the first time that they would. */
bool debuggers_allow(struct debuggers *debuggers, const struct uprobes_request *request);
