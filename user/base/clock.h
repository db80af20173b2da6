/* All times are nanoseconds of CLOCK_MONOTONIC, the clock of BPF, perf records and jitdump. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* By how much snag's time namespace is ahead of the kernel, whose own time BPF and perf give. */
extern uint64_t clock_namespace_offset_ns;

static inline uint64_t clock_now_ns(void)
{
    return clock_read_ns(CLOCK_MONOTONIC) - clock_namespace_offset_ns;
}

/* For measuring what the calling thread's work costs, whatever else the machine is doing. */
static inline uint64_t clock_thread_cpu_ns(void)
{
    return clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* How far the monotonic clock of a process is ahead of the kernel's, as it is in a time namespace. */
int64_t clock_offset_of(int pid);
