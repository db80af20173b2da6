/*
 * The sampling timer runs on every CPU, since one of a thread's own would start afresh with each new thread, and never
 * fire in a short one. A sample stands for all the ticks since its thread's last: those that the kernel throttled, and
 * those that were passed over because the ring was full or the thread had paid enough for its last sample.
 */
#pragma once

#include "bpf/emit.h"

enum {
    /* Over a longer time, one stack says too little about what the thread did. */
    MAX_OWED_NS = 100 * 1000 * 1000,
    /* Copying a deep stack is followed by a rest of this many times its length. */
    SAMPLING_REST_FACTOR = 15,
    MAX_OWING_THREADS = 4096,
    MAX_SAMPLING_REST_NS = 2 * 1000 * 1000,
};

struct cpu_ticks {
    __u64 last_ns;
    __u64 rest_until_ns, resting_tid;
};

MAP(cpu_ticks, PERCPU_ARRAY, 1, __u32, struct cpu_ticks, 0);
/* By tid. They count as lost until a sample has paid for them. */
MAP(owed_ticks, LRU_HASH, MAX_OWING_THREADS, __u32, __u64, 0);

/* How many ticks this one is. After a long gap the CPU itself has been away, as in a paused machine. */
INLINE __u64 count_ticks(struct cpu_ticks *cpu, __u64 now, __u64 period_ns)
{
    /* Keeping to the grid of the ticks keeps one that comes late from being counted twice. */
    __u64 passed = (now - cpu->last_ns + period_ns / 4) / period_ns, due_ns = cpu->last_ns + passed * period_ns;
    bool is_plausible = passed && now - cpu->last_ns <= MAX_OWED_NS + period_ns;
    cpu->last_ns = is_plausible && due_ns < now ? due_ns : now;
    return is_plausible ? passed : 1;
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
    __u64 now = bpf_ktime_get_ns(), ticks = count_ticks(cpu, now, period_ns);
    if (!is_target(shared, ids))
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
