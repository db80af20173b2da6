/* How many periods one tick of the sampling timer stands for. User space includes this only to test it. */
#pragma once

#include "bpf/bytecode.h"

enum {
    /* Over a longer time, one stack says too little about what the thread did. */
    MAX_OWED_NS = 100 * 1000 * 1000,
    /* The longest time between two scheduler ticks. Each ends a throttle, and adds up a thread's CPU time. */
    MAX_JIFFY_NS = 10 * 1000 * 1000,
};

/*
 * A timer fires late when a hypervisor has taken the CPU away. That is no thread's CPU time, but it is wall time,
 * unless it is so long that the machine was paused.
 */
VM_INLINE __u64 ticks_with_lateness(__u64 ticks, __u64 late_ns, _Bool is_wall_time, __u64 period_ns)
{
    __u64 wall_ticks = is_wall_time && late_ns <= MAX_OWED_NS ? 1 + late_ns / period_ns : 1;
    return wall_ticks > ticks ? wall_ticks : ticks;
}

/*
 * For the tick that ends a throttle of `gap_ns`. The CPU may have been idle for much of that, so the thread is billed
 * no more than the part of its CPU time that its ticks do not yet cover.
 */
VM_INLINE __u64 ticks_after_throttle(__u64 gap_ns, __u64 cpu_time_ns, __u64 covered_ns, __u64 period_ns)
{
    __u64 uncovered_ns = cpu_time_ns > covered_ns ? cpu_time_ns - covered_ns : 0;
    __u64 most_ns = gap_ns < MAX_OWED_NS ? gap_ns : MAX_OWED_NS;
    __u64 billed_ns = uncovered_ns < most_ns ? uncovered_ns : most_ns;
    return billed_ns ? (billed_ns + period_ns - 1) / period_ns : 1;
}

/* The periods of a throttle that no tick stands for. In a long one the CPU was idle, or a jiffy would end it. */
VM_INLINE __u64 ticks_lost_to_throttle(__u64 gap_ns, __u64 ticks, __u64 period_ns)
{
    return gap_ns <= MAX_JIFFY_NS + period_ns && gap_ns / period_ns > ticks ? gap_ns / period_ns - ticks : 0;
}
