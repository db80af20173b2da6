/* Who the current thread is, and whether it is a target. */
#pragma once

#include "bpf/maps.h"

struct ids {
    __u32 pid, tid;
};

enum {
    MAX_ENDING_THREADS = 4096
};

struct task_key {
    __u64 address, start_time;
};

/*
 * The ids of the targets' threads that are ending. Such a thread runs on after its process has left the map `targets`,
 * and after it has given up its ids in a PID namespace.
 */
MAP(ending_threads, LRU_HASH, MAX_ENDING_THREADS, struct task_key, struct ids, 0);

/* A task has a number in its own PID namespace and in each one above it. 0 if snag's is none of those. */
GLOBAL __u32 number_in_own_namespace(__u64 pid_address)
{
    struct pid *pid = (struct pid *)pid_address;
    __u32 level = BPF_CORE_READ(pid, level);
    char *numbers = (char *)pid + bpf_core_field_offset(pid->numbers);
    for (__u32 i = 0; i <= MAX_PID_NS_LEVEL; i++) {
        /* Otherwise clang 18 and later merge the two bounds into one that Linux 6.1 cannot verify. */
        barrier_var(level);
        if (i > level)
            break;
        struct upid *number = (struct upid *)(numbers + i * bpf_core_type_size(struct upid));
        if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace_inode)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

INLINE struct ids ids_of(struct task_struct *task)
{
    if (pid_namespace_inode == PROC_PID_INIT_INO)
        return (struct ids){BPF_CORE_READ(task, tgid), BPF_CORE_READ(task, pid)};
    return (struct ids){number_in_own_namespace((__u64)BPF_CORE_READ(task, group_leader, thread_pid)),
                        number_in_own_namespace((__u64)BPF_CORE_READ(task, thread_pid))};
}

INLINE struct task_key key_of_current_task(void)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    return (struct task_key){(__u64)task, BPF_CORE_READ(task, start_time)};
}

INLINE void keep_ids_of_ending_thread(struct ids ids)
{
    struct task_key key = key_of_current_task();
    bpf_map_update_elem(&ending_threads, &key, &ids, BPF_ANY);
}

/* NULL unless the current thread is an ending one of a target. */
INLINE const struct ids *ids_of_ending_thread(void)
{
    if (!(BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), flags) & PF_EXITING))
        return NULL;
    struct task_key key = key_of_current_task();
    return bpf_map_lookup_elem(&ending_threads, &key);
}

/* Packed as by bpf_get_current_pid_tgid(). 0 for a thread outside snag's namespace. */
GLOBAL __u64 current_ids_in_own_namespace(void)
{
    struct ids ids = ids_of((struct task_struct *)bpf_get_current_task());
    if (ids.tid)
        return (__u64)ids.pid << 32 | ids.tid;
    const struct ids *kept = ids_of_ending_thread();
    return kept ? (__u64)kept->pid << 32 | kept->tid : 0;
}

INLINE struct ids current_ids(void)
{
    __u64 both = pid_namespace_inode == PROC_PID_INIT_INO ? bpf_get_current_pid_tgid() : current_ids_in_own_namespace();
    return (struct ids){both >> 32, both};
}

/* A sleepable program cannot use a map of cgroups, so this compares ancestors. */
GLOBAL int is_in_target_cgroup(void)
{
    struct shared_state *shared = get_state();
    for (int level = 0; shared && shared->cgroups[0] && level <= MAX_CGROUP_DEPTH; level++) {
        __u64 id = bpf_get_current_ancestor_cgroup_id(level);
        if (!id)
            break;
        for (int i = 0; i < MAX_CGROUPS; i++) {
            if (shared->cgroups[i] == id)
                return true;
        }
    }
    return false;
}

INLINE bool is_target(const struct shared_state *shared, struct ids ids)
{
    if (!shared->active || !ids.pid || ids.pid == own_pid || ids.pid == shared->mender_pid)
        return false;
    if (shared->all_processes || ids.pid == shared->usual_target)
        return true;
    __u32 key = ids.pid;
    const __u32 *flags = bpf_map_lookup_elem(&targets, &key);
    key = ids.tid | TARGET_THREAD_KEY;
    if (flags && ((*flags & TARGET_WHOLE) || bpf_map_lookup_elem(&targets, &key)))
        return true;
    return may_have_cgroups && is_in_target_cgroup();
}

/* A kernel address, to be read with BPF_CORE_READ(). */
INLINE struct k_sigaction *action_of(struct task_struct *task, __u32 signal)
{
    struct sighand_struct *handlers = BPF_CORE_READ(task, sighand);
    return (void *)handlers + bpf_core_field_offset(handlers->action) +
           (signal - 1) * bpf_core_type_size(struct k_sigaction);
}
