/* How many periods of CPU time one tick of the sampling timer stands for. User space includes this only to test it. */
#pragma once

#include "bpf/bytecode.h"

/* Over a longer time, one stack says too little about what the thread did. */
enum {
    MAX_OWED_NS = 100 * 1000 * 1000
};

/*
 * Moves `last_ns` on to this tick. The periods since the last one count, because the kernel throttles the timer while
 * threads go on running. Those within `absent_ns` do not, since the CPU ran nothing then.
 */
VM_INLINE __u64 count_ticks(__u64 *last_ns, __u64 now, __u64 absent_ns, __u64 period_ns)
{
    __u64 from_ns = *last_ns + (absent_ns + period_ns / 4) / period_ns * period_ns;
    /* Keeping to the grid of the ticks keeps one that comes late from being counted twice. */
    __u64 passed = (now - from_ns + period_ns / 4) / period_ns;
    __u64 due_ns = from_ns + passed * period_ns;
    _Bool is_plausible = passed && now - from_ns <= MAX_OWED_NS + period_ns;
    *last_ns = is_plausible && due_ns < now ? due_ns : now;
    return is_plausible ? passed : 1;
}
