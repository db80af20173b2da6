/*
 * A small child process that puts the terminal right if snag goes without doing so: after a crash or SIGKILL, or when
 * it has given up on a terminal that takes no output.
 */
#pragma once

#include "base/error.h"

/* It notes the terminal's modes. Start it before any thread, and while snag is small. */
struct terminal_guard *terminal_guard_start(GError **error);

/* The terminal now has the screen's modes, and `undo` is what takes it off the screen. NULL says that all is undone. */
void terminal_guard_arm(struct terminal_guard *guard, const char *undo);

/* Ends the child, which does nothing more. */
void terminal_guard_stop(struct terminal_guard *guard);
