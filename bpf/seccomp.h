/*
 * A system call that a seccomp filter refuses passes the kernel's tracepoint at its end, but not that at its entry.
 * So all calls of a filtered target are followed: two ends with no entry between them mean a refusal. A thread's first
 * end proves nothing, since that call may have begun before the probe did.
 */
#pragma once

#include "bpf/task.h"

/* `calls_since_ns` as it was at a thread's last end; 0 while it is in a call. */
MAP(filtered_threads, TASK_STORAGE, 0, int, __u64, BPF_F_NO_PREALLOC);

/* At an entry and at an end. Returns whether this is the end of a refused call. */
GLOBAL int seccomp_follow(int is_end)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!bpf_core_field_exists(task->seccomp.mode) || !task->seccomp.mode)
        return false;
    const struct shared_state *shared = get_state();
    if (!shared || !is_target(shared, current_ids()))
        return false;
    __u64 *last = bpf_task_storage_get(&filtered_threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!last)
        return false;
    __u64 since_ns = shared->calls_since_ns;
    bool was_outside = since_ns && *last == since_ns;
    *last = is_end ? since_ns : 0;
    return is_end && was_outside;
}
