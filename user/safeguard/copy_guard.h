/* Tells BPF and the mender what each trap looks like, and where to search for copies of them: see bpf/copied_traps.h.
 */
#pragma once

#include "kernel/uprobes.h"

/* Borrows both. */
struct copy_guard *copy_guard_create(struct kernel *kernel, struct uprobe_set *uprobes, GError **error);
void copy_guard_destroy(struct copy_guard *guard);

/* Call it before such uprobes are attached. What it learns lasts as long as their binary. If they are for everyone, so
 * is the search, from the file's own calls. */
void copy_guard_learn(struct copy_guard *guard, const struct uprobes_request *request);

/* Searches a process from the calls in this binary, if it is a C library. Doing so again changes nothing. */
void copy_guard_cover(struct copy_guard *guard, pid_t pid, struct binary *binary);

/* For the end of a run: the search then goes on until the guard is destroyed, which waits for the traps to go. */
void copy_guard_outlast_probes(struct copy_guard *guard);

/* For a process that has unmapped the binary; or, with 0, when it has no uprobes for everyone any more. */
void copy_guard_uncover(struct copy_guard *guard, pid_t pid, struct binary *binary);
void copy_guard_forget_process(struct copy_guard *guard, pid_t pid);
