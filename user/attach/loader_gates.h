/*
 * The uprobe in each process's dynamic loader, at which a thread waits so that a library has its probes before its
 * first call: see bpf/gate.h. Gates go by pid, and outlive an exec. Any thread may call these.
 */
#pragma once

#include "kernel/uprobes.h"
#include "track/announcer.h"

/* Borrows both. */
struct loader_gates *loader_gates_create(struct kernel *kernel, struct uprobe_set *uprobes);
void loader_gates_destroy(struct loader_gates *gates);

/* Whether the binary is a loader that tells debuggers of its work. */
bool loader_gates_fit(struct binary *binary);

/* Replaces the process's gate, if it has one. After a failure the loader is noted all the same. */
bool loader_gates_attach(struct loader_gates *gates, pid_t pid, struct binary *loader, GError **error);
void loader_gates_inherit(struct loader_gates *gates, pid_t parent, pid_t child);
void loader_gates_detach(struct loader_gates *gates, pid_t pid);

/* Detaches those that were inherited a while ago by a process that never became known. */
void loader_gates_sweep(struct loader_gates *gates, bool (*is_known)(void *user, pid_t pid), void *user);

/* Only for comparing; NULL if the process has no gate. */
const struct binary *loader_gates_loader(struct loader_gates *gates, pid_t pid);
bool loader_gates_is_attached(struct loader_gates *gates, pid_t pid);

/* With anchors it is idle, and no thread waits, until the process runs another program or unmaps one of them. */
void loader_gates_set_idle(struct loader_gates *gates, pid_t pid, pid_t live_tid, const struct gate_anchors *anchors);

/* Makes the files that the process has had so far worth a wait again. */
void loader_gates_unsettle(struct loader_gates *gates, pid_t pid);

/* Whether code of the file that a PROCESS_MAPPED brings may have run since the run began to observe. */
bool loader_gates_come_late(struct loader_gates *gates, const struct announcement *news, bool is_wide);

/* Whether the process has unloaded a library since its mappings were last read, and that was long enough ago. */
bool loader_gates_scan_is_due(struct loader_gates *gates, pid_t pid);

/* A scan that is not conclusive leaves lost anchors lost, and falls due again. */
void loader_gates_note_scan(struct loader_gates *gates, pid_t pid, uint64_t began_ns, bool is_conclusive);
