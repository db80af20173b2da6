/*
 * A program may put a copy of its code in the place of the file's, to have it on large pages. The file still describes
 * that code, but a uprobe on the file no longer reaches it.
 */
#pragma once

#include "proc/proc.h"
#include "symbols/binary.h"

/* Whether a mapping that is of no ELF file holds the code that a binary with this bias has there. */
bool moved_code_is_of(pid_t tid, const struct proc_mapping *copy, struct binary *binary, uint64_t bias);

/* The file among a process's `mappings` to whose code the one at `index` belongs by its place; or NULL. */
const struct proc_mapping *moved_code_neighbour(const GArray *mappings, size_t index);
