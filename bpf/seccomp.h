/*
 * A system call that a seccomp filter refuses passes the kernel's tracepoint at its end, but not that at its entry.
 * So snag keeps track of whether each thread of a target is in a call, and an end with no entry before it is a refusal.
 * Threads without a filter are followed too, because another thread can give them one at any moment.
 */
#pragma once

#include "bpf/arch/thread.h"
#include "bpf/task.h"

enum {
    IN_CALL = 1
};

/* `calls_since_ns`, which is even, plus IN_CALL or not. Any other value is out of date, and says nothing. */
MAP(call_states, TASK_STORAGE, 0, int, __u64, BPF_F_NO_PREALLOC);

/* At an entry and at an end. Returns whether this is the end of a refused call. */
GLOBAL int seccomp_follow(int is_end)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct shared_state *shared = get_state();
    if (!shared || !bpf_core_field_exists(task->seccomp.mode))
        return false;
    __u64 *state = bpf_task_storage_get(&call_states, task, 0, 0);
    /* A new thread has never slept when it returns from clone(). Asking only then spares the machine's other calls. */
    if (!state && (task->seccomp.mode || !task->nvcsw) && is_target(shared, current_ids()))
        state = bpf_task_storage_get(&call_states, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    __u64 outside = shared->calls_since_ns;
    if (!state || !outside)
        return false;
    bool was_outside = *state == outside;
    *state = is_end ? outside : outside + IN_CALL;
    return is_end && was_outside && task->seccomp.mode;
}

/* For a thread that was there before the probe, and may be running: its first end is a refusal unless it is in a call.
 */
INLINE void seccomp_begin_to_follow(struct task_struct *task)
{
    const struct shared_state *shared = get_state();
    __u64 *state = bpf_task_storage_get(&call_states, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!shared || !state)
        return;
    __u64 outside = shared->calls_since_ns, before = *(volatile __u64 *)state;
    /* Whatever the thread itself writes, before this or meanwhile, is more exact. */
    if ((before & ~(__u64)IN_CALL) != outside && !is_in_system_call((struct pt_regs *)bpf_task_pt_regs(task)))
        __sync_val_compare_and_swap(state, before, outside);
}
