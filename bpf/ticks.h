/*
 * The sampling timer runs on every CPU, since a timer of a thread's own would start afresh with each new thread, and
 * never fire in a short one. A sample stands for all the ticks since its thread's last: those that the kernel
 * throttled, and those that were skipped because the ring was full or the thread was resting after a costly sample.
 */
#pragma once

#include "bpf/emit.h"
#include "bpf/tick_count.h"

enum {
    /* After a sample, its thread is not sampled for this many times as long as the sample took. */
    SAMPLING_REST_FACTOR = 15,
    MAX_OWING_THREADS = 4096,
    MAX_SAMPLING_REST_NS = 2 * 1000 * 1000,
};

struct cpu_ticks {
    __u64 last_ns;
    __u64 rest_until_ns, resting_tid;
};

MAP(cpu_ticks, PERCPU_ARRAY, 1, __u32, struct cpu_ticks, 0);
/* The skipped ticks, by tid. They count as lost until a later sample stands for them. */
MAP(owed_ticks, LRU_HASH, MAX_OWING_THREADS, __u32, __u64, 0);

/* A timer fires late when a hypervisor has taken the CPU away. That is no thread's CPU time, but it is wall time. */
INLINE __u64 absence_of_cpu(void *context, const struct shared_state *shared, __u64 now)
{
    const struct bpf_perf_event_data_kern *data = context;
    __u64 due_ns = BPF_CORE_READ(data, event, hw.hrtimer._softexpires);
    return shared->takes_preemptions || due_ns > now ? 0 : now - due_ns;
}

/*
 * An ending thread runs on for a moment after it has given up its id in a PID namespace. By then the kernel has closed
 * its account, so that moment is no part of the process's CPU time.
 */
INLINE bool is_sampled(const struct shared_state *shared, struct ids ids)
{
    return ids.tid && is_target(shared, ids);
}

INLINE void take_tick(void *context, struct shared_state *shared, struct scratch *scratch, __u64 period_ns)
{
    __u32 zero = 0;
    struct cpu_ticks *cpu = bpf_map_lookup_elem(&cpu_ticks, &zero);
    if (!cpu)
        return;
    if (cpu->last_ns < shared->timer_began_ns)
        cpu->last_ns = 0;
    struct ids ids = current_ids();
    __u64 now = bpf_ktime_get_ns();
    __u64 ticks = count_ticks(&cpu->last_ns, now, absence_of_cpu(context, shared, now), period_ns);
    if (!is_sampled(shared, ids))
        return;
    __u32 tid = ids.tid;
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
