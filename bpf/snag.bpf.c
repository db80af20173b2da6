/* The programs. The engine loads only those that a run needs. */
#include "bpf/copied_traps.h"
#include "bpf/emulate.h"
#include "bpf/gate.h"
#include "bpf/hardware.h"
#include "bpf/kernel_events.h"
#include "bpf/late_hold.h"
#include "bpf/look.h"
#include "bpf/quick_keys.h"
#include "bpf/ticks.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* Counting alone, for sites without a guard or a condition: no scratch memory, and no sleeping. */
SEC("uprobe")
int count(struct pt_regs *context)
{
    struct hit hit;
    if (find_hit(bpf_get_attach_cookie(context), &hit) && takes_turn(hit.probe))
        count_hit(hit.index, hit.site);
    emulate(context);
    return 0;
}

INLINE void time_plainly(struct pt_regs *context)
{
    struct hit hit;
    if (!find_hit(bpf_get_attach_cookie(context), &hit))
        return;
    struct site_entry *site = hit.site;
    struct call_key key = {stack_pointer(context) + site->frame_distance, .pid = hit.ids.pid,
                           .function = site->function};
    if (site->role == SITE_ENTRY) {
        count_hit(hit.index, site);
        note_pass(hit.shared, hit.index);
        struct open_call call = {.site = hit.index, .return_address = return_address_at(key.frame)};
        call.start_ns = bpf_ktime_get_ns();
        if (bpf_map_update_elem(&open_calls, &key, &call, BPF_ANY)) {
            bpf_map_delete_elem(&open_calls, &key);
            count_trouble(COUNTER_CALLS_UNTRACKED);
        } else if (site->flags & SITE_MAY_LAND) {
            cover_call(hit.shared, &key, &call);
        }
        return;
    }
    const struct open_call *call = find_open_call(hit.shared, &key);
    if (site->role != SITE_EXIT)
        note_pass(hit.shared, hit.index);
    if (call && (site->role == SITE_EXIT || has_landed(site, &key, call, user_registers()->ip))) {
        add_to_group(&(struct group_key){.site = call->site}, bpf_ktime_get_ns() - call->start_ns,
                     AMOUNT_IS_GIVEN | AMOUNT_IS_SIGNED | AMOUNT_HAS_HISTOGRAM);
        bpf_map_delete_elem(&open_calls, &key);
    }
}

/* Timing alone, for sites that need no bytecode. It is sleepable so that it can wait for a new caller's landing. */
SEC("uprobe.s")
int time_call(struct pt_regs *context)
{
    time_plainly(context);
    emulate(context);
    return 0;
}

/* Totals alone, by a key that needs no bytecode: see quick_keys.h. It is sleepable to bring in a string's page. */
SEC("uprobe.s")
int group(struct pt_regs *context)
{
    struct hit hit;
    __u64 cookie = bpf_get_attach_cookie(context);
    if (find_hit(cookie, &hit) && takes_turn(hit.probe))
        add_quickly(context, &hit, cookie);
    emulate(context);
    return 0;
}

SEC("uprobe.s")
int probe(struct pt_regs *context)
{
    at_site(bpf_get_attach_cookie(context), HOME_TASK, true);
    emulate(context);
    return 0;
}

/* The low half of the cookie of one of snag's own uprobes, or 0 if this hit is to be passed over. */
INLINE __u32 own_cookie(struct pt_regs *context, const struct shared_state *shared)
{
    __u64 cookie = bpf_get_attach_cookie(context);
    __u32 rank = COOKIE_RANK(cookie);
    return shared->active && !(rank && repeats_last_hit(0, rank)) ? cookie : 0;
}

/* Holds a thread until new code has its probes. The cookie is an enum gate_kind, and the records have site 0. */
SEC("uprobe.s")
int gate(struct pt_regs *context)
{
    struct shared_state *shared = get_state();
    __u32 kind = shared ? own_cookie(context, shared) : 0;
    if (kind == GATE_IN_LOADER)
        pass_loader_gate(shared, current_ids());
    else if (kind == GATE_IN_JIT && shared->has_jit_probes && !wait_for_probes(shared, current_ids()))
        count_trouble(COUNTER_JIT_ARMED_LATE);
    else if (kind == GATE_IN_PYTHON)
        pass_python_gate(shared, current_ids());
    return 0;
}

/*
 * The cookie is an enum copy_hook. It also guards processes that are no targets, since uprobes without a pid filter put
 * traps into those too.
 */
SEC("uprobe.s")
int copy_guard(struct pt_regs *context)
{
    struct shared_state *shared = get_state();
    __u32 hook = bpf_get_attach_cookie(context), pid = current_ids().pid;
    if (shared && hook && pid && pid != own_pid && pid != shared->mender_pid)
        guard_against_copies(shared, hook);
    return 0;
}

/* Writes a struct thread_look for each thread of the link. */
SEC("iter/task")
int look(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (task)
        write_look(context->meta->seq, task, context->meta->seq_num == 0);
    return 0;
}

/*
 * Stops a pursued thread by a signal. Its timer fires only in user mode, so the signal cuts no system call short. Its
 * record has site 0.
 */
SEC("perf_event")
int interrupt(void *context __attribute__((unused)))
{
    struct shared_state *shared = get_state();
    struct scratch *scratch = get_scratch(HOME_CPU);
    struct ids ids = current_ids();
    if (!shared || !scratch || bpf_map_delete_elem(&pursued_threads, &ids.tid))
        return 0;
    begin_record(&scratch->event.record, RECORD_HOLD, ids);
    stop_by_signal(shared, scratch);
    return 0;
}

SEC("perf_event")
int breakpoint(struct breakpoint_context *context)
{
    struct scratch *stopping = at_breakpoint(context->address, (__s64)context->ip < 0);
    if (stopping)
        hold_late(stopping);
    return 0;
}

/* Stands in for `breakpoint` on a kernel without late holds, and for probes that stop nothing. */
SEC("perf_event")
int plain_breakpoint(struct breakpoint_context *context)
{
    struct shared_state *shared = get_state();
    struct scratch *stopping = at_breakpoint(context->address, (__s64)context->ip < 0);
    if (shared && stopping && !stop_by_signal(shared, stopping))
        count_trouble(COUNTER_HOLDS_MISSED);
    return 0;
}

/* The arguments are the registers and the number. */
SEC("iter/task")
int follow_calls(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (task)
        seccomp_begin_to_follow(task);
    return 0;
}

SEC("raw_tp/sys_enter")
int system_call(struct bpf_raw_tracepoint_args *context)
{
    at_system_call(context->args[1]);
    return 0;
}

SEC("raw_tp/sys_exit")
int system_return(void *context __attribute__((unused)))
{
    after_system_call();
    return 0;
}

SEC("raw_tp/signal_deliver")
int signal_taken(struct bpf_raw_tracepoint_args *context)
{
    at_signal(context->args[0], (const void *)context->args[1], (const void *)context->args[2]);
    return 0;
}

/* The arguments are the signal, what is known of it, the thread that it is for, whether that stands for its process,
 * and what became of the signal. */
SEC("raw_tp/signal_generate")
int signal_raised(struct bpf_raw_tracepoint_args *context)
{
    if (context->args[2] == bpf_get_current_task() && context->args[4] == SIGNAL_WAS_QUEUED)
        at_own_signal(context->args[0]);
    return 0;
}

SEC("raw_tp")
int tracepoint(void *context)
{
    at_tracepoint(context, tracepoint_event ? tracepoint_event : bpf_get_attach_cookie(context));
    return 0;
}

SEC("perf_event")
int timer(void *context)
{
    struct shared_state *shared = get_state();
    struct scratch *scratch = get_scratch(HOME_CPU);
    if (!shared || !scratch)
        return 0;
    __u64 period_ns = shared->timer_period_ns;
    if (period_ns)
        take_tick(context, shared, scratch, period_ns);
    else if (is_target(shared, current_ids()))
        emit_sample(context, scratch, RECORD_TIMER, current_ids());
    return 0;
}

/* The arguments are: whether it is a preemption, the task that leaves, the task that comes. */
SEC("raw_tp/sched_switch")
int task_switch(struct bpf_raw_tracepoint_args *context)
{
    struct shared_state *shared = get_state();
    struct scratch *scratch = get_scratch(HOME_CPU);
    struct task_struct *leaving = bpf_get_current_task_btf();
    if (!shared || !scratch)
        return 0;
    struct ids ids = current_ids();
    bool waits =
        (shared->takes_preemptions || (!context->args[0] && leaving->__state)) && !(leaving->flags & PF_EXITING);
    __u64 now = 0;
    if (waits && is_target(shared, ids)) {
        if (bpf_map_update_elem(&sleepers, &ids.tid, &ids.pid, BPF_ANY)) {
            count_trouble(COUNTER_NO_MEMORY);
        } else {
            emit_sample(context, scratch, RECORD_SWITCH_OUT, ids);
            /* One wait ends when the other begins, or the time to copy this stack would count for both threads. */
            now = scratch->event.record.time_ns;
        }
    }
    ids = ids_of((struct task_struct *)context->args[2]);
    if (ids.tid && bpf_map_lookup_elem(&sleepers, &ids.tid)) {
        bpf_map_delete_elem(&sleepers, &ids.tid);
        scratch->event.record = (struct record){.time_ns = now ?: bpf_ktime_get_ns(),
                                                .kind = RECORD_SWITCH_IN,
                                                .thread.pid = ids.pid,
                                                .thread.tid = ids.tid};
        emit_without_stack(&scratch->event);
    }
    return 0;
}

/* The child is a target before it first runs. The arguments are the parent and the child. */
SEC("raw_tp/sched_process_fork")
int task_fork(struct bpf_raw_tracepoint_args *context)
{
    struct shared_state *shared = get_state();
    struct ids parent = current_ids();
    const __u32 *flags = bpf_map_lookup_elem(&targets, &parent.pid);
    if (!shared || !flags || !(*flags & TARGET_FOLLOW))
        return 0;
    struct ids child = ids_of((struct task_struct *)context->args[1]);
    __u32 child_flags = TARGET_WHOLE | TARGET_FOLLOW;
    if (child.pid == parent.pid)
        return 0;
    if (bpf_map_update_elem(&targets, &child.pid, &child_flags, BPF_ANY)) {
        count_trouble(COUNTER_TARGETS_FULL);
        return 0;
    }
    struct request request = {.kind = REQUEST_GATE, .pid = child.pid, .tid = child.tid, .value = parent.pid};
    if (bpf_map_lookup_elem(&gate_settings, &parent.pid))
        bpf_ringbuf_output(&watchdog_requests, &request, sizeof(request), BPF_RB_FORCE_WAKEUP);
    return 0;
}

/*
 * Tells the watchdog of each exec. Where uprobes have no pid filter, a program that translates code, such as valgrind,
 * must be noticed before it meets a trap, whether it is a target or not.
 */
SEC("raw_tp/sched_process_exec")
int task_exec(void *context __attribute__((unused)))
{
    struct request request = {.kind = REQUEST_EXEC, .pid = current_ids().pid};
    if (request.pid)
        bpf_ringbuf_output(&watchdog_requests, &request, sizeof(request), BPF_RB_FORCE_WAKEUP);
    return 0;
}

/* The arguments are the signal, what is known of it, and its handler. */
SEC("raw_tp/signal_deliver")
int fault(struct bpf_raw_tracepoint_args *context)
{
    const struct shared_state *shared = get_state();
    const struct kernel_siginfo *about = (const void *)context->args[1];
    if (shared && is_target(shared, current_ids()) && (FAULT_SIGNALS >> (context->args[0] & 63) & 1ULL) &&
        BPF_CORE_READ(about, si_code) > 0)
        note_fault();
    return 0;
}

INLINE void report_end(enum record_kind kind, struct ids ids, __u64 signal)
{
    struct record record = {
        .time_ns = bpf_ktime_get_ns(), .kind = kind, .thread.pid = ids.pid, .thread.tid = ids.tid, .amount = signal};
    if (bpf_ringbuf_output(&events, &record, sizeof(record), wake_flag(sizeof(record))))
        count_trouble(COUNTER_RING_FULL);
}

/* Perf's own record of an exit does not tell whether the whole process is ending. */
INLINE void report_exit(struct task_struct *task, struct ids ids)
{
    struct shared_state *shared = get_state();
    if (!shared || !shared->reports_exits || (task->signal->flags & SIGNAL_GROUP_EXIT) ||
        !(task->group_leader->flags & PF_EXITING))
        return;
    report_end(RECORD_THREAD_EXIT, ids, 0);
}

/* An id stops being a target before anything else can be given it. */
SEC("raw_tp/sched_process_exit")
int task_exit(void *context __attribute__((unused)))
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct ids ids = current_ids();
    struct shared_state *shared = get_state();
    if (shared && is_target(shared, ids))
        keep_ids_of_ending_thread(ids);
    __u32 thread_key = ids.tid | TARGET_THREAD_KEY;
    if (!bpf_map_lookup_elem(&targets, &ids.pid))
        return 0;
    bpf_map_delete_elem(&targets, &thread_key);
    __u32 signal = task->signal->group_exit_code & EXIT_SIGNAL_MASK;
    if (task->signal->live.counter) {
        report_exit(task, ids);
        return 0;
    }
    if (shared)
        __sync_val_compare_and_swap(&shared->usual_target, ids.pid, 0);
    if (bpf_map_delete_elem(&targets, &ids.pid) == 0 && signal)
        report_end(RECORD_DEATH, ids, signal);
    return 0;
}
