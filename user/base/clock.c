#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>

uint64_t clock_namespace_offset_ns;

__attribute__((constructor)) static void read_namespace_offset(void)
{
    FILE *offsets = fopen("/proc/self/timens_offsets", "re");
    int64_t seconds, nanoseconds;
    if (offsets && fscanf(offsets, "monotonic %" SCNd64 " %" SCNd64, &seconds, &nanoseconds) == 2)
        clock_namespace_offset_ns = seconds * NS_PER_SECOND + nanoseconds;
    if (offsets)
        fclose(offsets);
}
