/* System calls, signals and tracepoints. They come for every process of the machine, so each drops strangers first. */
#pragma once

#include "bpf/hit.h"
#include "bpf/seccomp.h"

enum {
    SIGNAL_KILL = 9,
    SIGNAL_INFO_SPECIAL = 1, /* in place of a pointer: the kernel's own, or none */
    SIGNAL_WAS_QUEUED = 0,
    MAX_QUEUED_SIGNALS = 8,
    MAX_DYING_PROCESSES = 1024,
};

/* By when a process began, and its pid: its death has been reported. */
MAP(dying_processes, LRU_HASH, MAX_DYING_PROCESSES, __u64, __u32, 0);
/* When a system call began whose entry waits for its end; or 0. */
MAP(put_off_entries, TASK_STORAGE, 0, int, __u64, BPF_F_NO_PREALLOC);

/* A thread's system call, where it is only timed. That needs neither the interpreter nor the table of open calls. */
struct timed_call {
    __u64 start_ns;
    __u32 site, probe; /* the second is the probe's serial; 0 between calls */
};

MAP(timed_calls, TASK_STORAGE, 0, int, struct timed_call, BPF_F_NO_PREALLOC);

INLINE const struct event_sites *sites_of_event(__u32 number)
{
    const struct shared_state *shared = get_state();
    const struct event_sites *listed = bpf_map_lookup_elem(&event_sites, &number);
    return shared && listed && listed->count && is_target(shared, current_ids()) ? listed : NULL;
}

GLOBAL int at_event(__u32 number, int is_end, int home)
{
    const struct event_sites *listed = bpf_map_lookup_elem(&event_sites, &number);
    for (__u32 i = 0; listed && i < MAX_SITES_OF_EVENT && i < listed->count; i++) {
        __u32 site = is_end ? listed->sites[i].exit : listed->sites[i].entry;
        if (site)
            at_site_atomically(site, home);
    }
    return 0;
}

/* These programs cannot bring a page in, but the system call itself will. */
INLINE bool lacks_text(struct scratch *scratch, __u32 texts)
{
    const struct pt_regs *registers = user_registers();
#pragma unroll
    for (int i = 0; i < SYSTEM_CALL_ARGUMENTS; i++) {
        __u64 address = system_call_argument(registers, i);
        if ((texts >> i & 1) && address &&
            bpf_probe_read_user_str(scratch->vm.text.words, VM_KEY_TEXT_SIZE + 1, (const void *)address) < 0)
            return true;
    }
    return false;
}

/* Returns whether the entry is left for the call's end to report. */
INLINE bool put_off_entry(struct scratch *scratch, __u32 texts)
{
    begin_reading_target(scratch);
    bool must_wait = lacks_text(scratch, texts);
    end_reading_target(scratch);
    __u64 *put_off = bpf_task_storage_get(&put_off_entries, bpf_get_current_task_btf(), 0,
                                          must_wait ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
    /* An earlier time is still there if that call's probe was removed before its end. */
    if (put_off)
        *put_off = must_wait ? bpf_ktime_get_ns() : 0;
    return must_wait && put_off;
}

INLINE struct scratch *scratch_of_event(enum scratch_home home)
{
    struct scratch *scratch = get_scratch(home);
    if (!scratch)
        count_trouble(COUNTER_NO_MEMORY);
    return scratch;
}

GLOBAL int begin_timed_call(__u32 site, __u32 probe)
{
    struct hit hit;
    if (!find_hit(site, &hit))
        return 0;
    count_hit(site, hit.site);
    struct timed_call *call =
        bpf_task_storage_get(&timed_calls, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (call)
        *call = (struct timed_call){bpf_ktime_get_ns(), site, probe};
    else
        count_trouble(COUNTER_CALLS_UNTRACKED);
    return 0;
}

/* Returns whether the call was such a one. */
GLOBAL int end_timed_call(__u32 number)
{
    const struct event_sites *listed = bpf_map_lookup_elem(&event_sites, &number);
    struct timed_call *call = bpf_task_storage_get(&timed_calls, bpf_get_current_task_btf(), 0, 0);
    struct hit hit;
    if (!listed || !call || !call->probe)
        return false;
    __u64 duration = bpf_ktime_get_ns() - call->start_ns;
    bool is_its_own = call->probe == listed->timing_probe;
    call->probe = 0;
    if (!is_its_own || !find_site(call->site, &hit) || hit.probe->action == ACTION_NONE)
        return is_its_own;
    bool has_failed = is_error_number(system_call_result(user_registers()));
    add_to_group(&(struct group_key){.site = hit.index}, duration,
                 amount_flags_of(hit.site, hit.probe) | (has_failed ? AMOUNT_IS_OF_ERROR : 0));
    return true;
}

INLINE void at_system_call(__u32 number)
{
    seccomp_follow(false);
    const struct event_sites *listed = number < MAX_SYSTEM_CALLS ? sites_of_event(number) : NULL;
    struct task_struct *task = bpf_get_current_task_btf();
    if (!listed)
        return;
    if (is_foreign_system_call(task)) {
        count_trouble(COUNTER_FOREIGN_SYSTEM_CALLS);
        return;
    }
    if (listed->timing_probe) {
        begin_timed_call(listed->sites[0].entry, listed->timing_probe);
        return;
    }
    struct scratch *scratch = scratch_of_event(HOME_TASK);
    if (!scratch)
        return;
    if (listed->texts && put_off_entry(scratch, listed->texts))
        return;
    at_event(number, false, HOME_TASK);
    if (listed->never_returns)
        at_event(number, true, HOME_TASK);
}

INLINE void after_system_call(void)
{
    bool was_refused = seccomp_follow(true);
    __u32 number = system_call_number(user_registers());
    const struct event_sites *listed = number < MAX_SYSTEM_CALLS ? sites_of_event(number) : NULL;
    struct task_struct *task = bpf_get_current_task_btf();
    if (!listed || is_foreign_system_call(task))
        return;
    if (was_refused && listed->timing_probe)
        begin_timed_call(listed->sites[0].entry, listed->timing_probe);
    else if (was_refused)
        at_event(number, false, HOME_TASK);
    if (end_timed_call(number))
        return;
    __u64 *put_off = listed->texts ? bpf_task_storage_get(&put_off_entries, task, 0, 0) : NULL;
    struct scratch *scratch = put_off && *put_off ? scratch_of_event(HOME_TASK) : NULL;
    if (put_off && scratch) {
        scratch->entry_ns = *put_off;
        at_event(number, false, HOME_TASK);
        scratch->entry_ns = *put_off = 0;
    }
    at_event(number, true, HOME_TASK);
}

/* The kernel has each thread of a doomed process take a SIGKILL, and leaves the real signal in the queue. */
INLINE const struct kernel_siginfo *find_queued(struct task_struct *task, __u32 signal)
{
    struct list_head *node = BPF_CORE_READ(task, signal, shared_pending.list.next);
    for (int i = 0; i < MAX_QUEUED_SIGNALS; i++, node = BPF_CORE_READ(node, next)) {
        struct sigqueue *queued = (struct sigqueue *)node;
        if (node == BPF_CORE_READ(task, signal, shared_pending.list.prev, next))
            break;
        if (BPF_CORE_READ(queued, info.si_signo) == (int)signal)
            return (void *)queued + bpf_core_field_offset(queued->info);
    }
    return NULL;
}

INLINE void describe_signal(struct vm_arguments *arguments, __u32 signal, const struct kernel_siginfo *about)
{
    arguments->slots[SIGNAL_NUMBER] = signal;
    arguments->valid = 1 << SIGNAL_NUMBER;
    if ((__u64)about <= SIGNAL_INFO_SPECIAL)
        return;
    __s64 code = BPF_CORE_READ(about, si_code);
    bool is_fault = signal_has_address(signal, code);
    arguments->slots[SIGNAL_CODE] = code;
    arguments->slots[SIGNAL_ADDRESS] = (__u64)BPF_CORE_READ(about, _sifields._sigfault._addr);
    arguments->slots[SIGNAL_SENDER] = BPF_CORE_READ(about, _sifields._kill._pid);
    arguments->valid |=
        1 << SIGNAL_CODE | is_fault << SIGNAL_ADDRESS | signal_has_sender(signal, code) << SIGNAL_SENDER;
}

INLINE bool would_die_of(const struct task_struct *task, __u32 signal, const struct k_sigaction *action)
{
    return !BPF_CORE_READ(action, sa.sa_handler) && !(task->signal->flags & SIGNAL_UNKILLABLE) &&
           signal_kills_by_default(signal);
}

/* The thread has yet to take the signal, so there is a moment in which to seize it: see user/ptrace/sentries.h. */
INLINE void at_own_signal(__u32 signal)
{
    const struct shared_state *shared = get_state();
    struct task_struct *task = bpf_get_current_task_btf();
    struct ids ids = current_ids();
    if (!shared || !is_target(shared, ids) || !signal_is_of_crash(signal) ||
        !would_die_of(task, signal, action_of(task, signal)))
        return;
    struct crash crash = {ids.pid, ids.tid};
    if (bpf_ringbuf_output(&crashes, &crash, sizeof crash, BPF_RB_FORCE_WAKEUP))
        count_trouble(COUNTER_HOLDS_MISSED);
}

INLINE void at_signal(__u32 signal, const struct kernel_siginfo *about, const struct k_sigaction *action)
{
    const struct shared_state *shared = get_state();
    struct task_struct *task = bpf_get_current_task_btf();
    struct ids ids = current_ids();
    if (!shared || !is_target(shared, ids) || ids.pid == shared->holds.killed_pid)
        return;
    bool is_fatal = would_die_of(task, signal, action);
    if (signal == SIGNAL_KILL && !about) {
        /* An exit and an exec end the other threads in the same way. */
        signal = task->signal->group_exit_code & EXIT_SIGNAL_MASK;
        about = find_queued(task, signal);
        is_fatal = true;
    }
    __u64 process = task->group_leader->start_time + ids.pid;
    /* Before Linux 6.4, only the low half of that result counts. */
    if (!signal ||
        (is_fatal && (int)bpf_map_update_elem(&dying_processes, &process, &ids.pid, BPF_NOEXIST) == -ERROR_EXISTS))
        return;
    struct scratch *scratch = scratch_of_event(HOME_TASK);
    if (!scratch)
        return;
    describe_signal(&scratch->vm.arguments, signal, about);
    at_event(FIRST_SIGNAL_EVENT + at_most(signal, SIGNAL_COUNT), false, HOME_TASK);
    if (is_fatal)
        at_event(FIRST_SIGNAL_EVENT, false, HOME_TASK);
}

/* A tracepoint can be hit amid any other program, and amid itself. */
INLINE void at_tracepoint(void *context, __u32 number)
{
    struct scratch *scratch = sites_of_event(number) ? scratch_of_event(HOME_TRACEPOINT) : NULL;
    if (!scratch)
        return;
    if (__sync_val_compare_and_swap(&scratch->is_taken, 0, 1)) {
        count_trouble(COUNTER_NESTED_TRACEPOINTS);
        return;
    }
    bpf_probe_read_kernel(scratch->vm.arguments.slots, sizeof scratch->vm.arguments.slots, context);
    scratch->vm.arguments.valid = ~0ULL;
    const struct event_sites *listed = bpf_map_lookup_elem(&event_sites, &number);
    long size = listed && listed->wants_stack
                    ? bpf_get_stack(context, scratch->kernel_frames, sizeof(scratch->kernel_frames), 0)
                    : 0;
    scratch->kernel_depth = size > 0 ? (__u64)size / sizeof(__u64) : 0;
    at_event(number, false, HOME_TRACEPOINT);
    scratch->is_taken = false;
}
