/*
 * The sampling timer runs on every CPU, since a timer of a thread's own would start afresh with each new thread, and
 * never fire in a short one. A sample stands for all the ticks since its thread's last: those that the kernel
 * throttled, and those that were skipped because the ring was full or the thread was resting after a costly sample.
 */
#pragma once

#include "bpf/emit.h"
#include "bpf/tick_count.h"

/* What the kernel sets a perf event's count of interrupts to, to mark it as throttled. */
#define THROTTLED_INTERRUPTS (~0ULL)

enum {
    /* After a sample, its thread is not sampled for this many times as long as the sample took. */
    SAMPLING_REST_FACTOR = 15,
    MAX_OWING_THREADS = 4096,
    MAX_SAMPLING_REST_NS = 2 * 1000 * 1000,
};

struct cpu_ticks {
    __u64 throttled_ns; /* when the last tick was, if the kernel throttled the timer at it; or 0 */
    __u64 rest_until_ns, resting_tid;
};

MAP(cpu_ticks, PERCPU_ARRAY, 1, __u32, struct cpu_ticks, 0);
/* The skipped ticks, by tid. They count as lost until a later sample stands for them. */
MAP(owed_ticks, LRU_HASH, MAX_OWING_THREADS, __u32, __u64, 0);
/* The CPU time that a thread's ticks cover, by tid. Only threads that have met a throttle are here. */
MAP(covered_times, LRU_HASH, MAX_OWING_THREADS, __u32, __u64, 0);

/* `gap_ns` is the length of the throttle that this tick ends, or 0. */
INLINE __u64 count_cpu_ticks(struct shared_state *shared, __u32 tid, __u64 gap_ns, __u64 period_ns)
{
    __u64 *covered_ns = bpf_map_lookup_elem(&covered_times, &tid);
    if (!covered_ns && !gap_ns)
        return 1;
    __u64 cpu_time_ns = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), se.sum_exec_runtime);
    __u64 ticks = 1;
    if (covered_ns) {
        ticks = ticks_after_throttle(gap_ns, cpu_time_ns, *covered_ns, period_ns);
        /* The bound forgets an earlier thread that had this id. */
        *covered_ns = at_most(*covered_ns + ticks * period_ns, cpu_time_ns + MAX_JIFFY_NS + period_ns);
    } else {
        bpf_map_update_elem(&covered_times, &tid, &cpu_time_ns, BPF_ANY);
    }
    __sync_fetch_and_add(&shared->counters[COUNTER_TICKS_LOST], ticks_lost_to_throttle(gap_ns, ticks, period_ns));
    return ticks;
}

INLINE void take_tick(void *context, struct shared_state *shared, struct scratch *scratch, __u64 period_ns)
{
    __u32 zero = 0;
    struct cpu_ticks *cpu = bpf_map_lookup_elem(&cpu_ticks, &zero);
    if (!cpu)
        return;
    const struct perf_event *timer = BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, event);
    __u64 now = bpf_ktime_get_ns();
    __u64 gap_ns = cpu->throttled_ns ? now - cpu->throttled_ns : 0;
    cpu->throttled_ns = BPF_CORE_READ(timer, hw.interrupts) == THROTTLED_INTERRUPTS ? now : 0;
    struct ids ids = current_ids();
    /* Freeing a process's memory is CPU time of its own, and can come after it has ceased to be a target. */
    if (!is_target(shared, ids) && !(shared->active && ids_of_ending_thread()))
        return;
    __u32 tid = ids.tid;
    __u64 due_ns = BPF_CORE_READ(timer, hw.hrtimer._softexpires);
    __u64 ticks = ticks_with_lateness(count_cpu_ticks(shared, tid, gap_ns, period_ns), now > due_ns ? now - due_ns : 0,
                                      shared->takes_preemptions, period_ns);
    const __u64 *owed = bpf_map_lookup_elem(&owed_ticks, &tid);
    __u64 earlier = owed ? *owed : 0, all = ticks + earlier;
    if (cpu->resting_tid != tid || now >= cpu->rest_until_ns) {
        begin_sample(context, scratch, RECORD_TIMER, ids);
        scratch->event.record.ticks = all;
        if (try_to_emit(scratch)) {
            cpu->resting_tid = tid;
            cpu->rest_until_ns = now + at_most((bpf_ktime_get_ns() - now) * SAMPLING_REST_FACTOR, MAX_SAMPLING_REST_NS);
            if (owed && bpf_map_delete_elem(&owed_ticks, &tid) == 0)
                __sync_fetch_and_add(&shared->counters[COUNTER_TICKS_LOST], -earlier);
            return;
        }
    }
    __sync_fetch_and_add(&shared->counters[COUNTER_TICKS_LOST], ticks);
    if (all * period_ns <= MAX_OWED_NS)
        bpf_map_update_elem(&owed_ticks, &tid, &all, BPF_ANY);
}
