/* A system call that a seccomp filter refuses passes the kernel's tracepoint at its end, but not that at its entry. */
#pragma once

#include "bpf/task.h"

enum {
    ERROR_NOT_PERMITTED = 1,
    ERROR_NO_ACCESS = 13,
    ERROR_INVALID = 22,
    ERROR_NO_SUCH_CALL = 38,
    ERROR_NO_SUCH_PROTOCOL = 93,
    ERROR_NO_SUCH_FAMILY = 97, /* and those between these two, which all say that something is not supported */
};

struct filtered_thread {
    __u64 events_since_ns; /* as it was at the thread's last entry */
    __u64 is_in_call;
};

MAP(filtered_threads, TASK_STORAGE, 0, int, struct filtered_thread, BPF_F_NO_PREALLOC);

INLINE bool has_seccomp(const struct task_struct *task)
{
    return bpf_core_field_exists(task->seccomp.mode) && task->seccomp.mode;
}

INLINE void seccomp_note_entry(struct task_struct *task)
{
    const struct shared_state *shared = has_seccomp(task) ? get_state() : NULL;
    struct filtered_thread *thread =
        shared ? bpf_task_storage_get(&filtered_threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE) : NULL;
    if (shared && thread)
        *thread = (struct filtered_thread){shared->events_since_ns, true};
}

/* At the end of a call. A thread's first may have begun before the probe did, but no wait ends with these errors. */
INLINE bool seccomp_has_refused(struct task_struct *task)
{
    const struct shared_state *shared = has_seccomp(task) ? get_state() : NULL;
    if (!shared)
        return false;
    struct filtered_thread *thread = bpf_task_storage_get(&filtered_threads, task, 0, 0);
    if (thread && thread->is_in_call) {
        thread->is_in_call = false;
        return false;
    }
    __u64 error = -system_call_result(user_registers());
    return (thread && thread->events_since_ns && thread->events_since_ns == shared->events_since_ns) ||
           error == ERROR_NOT_PERMITTED || error == ERROR_NO_ACCESS || error == ERROR_INVALID ||
           error == ERROR_NO_SUCH_CALL || (error >= ERROR_NO_SUCH_PROTOCOL && error <= ERROR_NO_SUCH_FAMILY);
}
