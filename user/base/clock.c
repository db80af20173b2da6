#include "base/clock.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

uint64_t clock_namespace_offset_ns;

static int64_t read_offset(const char *path)
{
    FILE *offsets = fopen(path, "re");
    int64_t seconds = 0, nanoseconds = 0;
    bool is_read = offsets && fscanf(offsets, "monotonic %" SCNd64 " %" SCNd64, &seconds, &nanoseconds) == 2;
    if (offsets)
        fclose(offsets);
    return is_read ? seconds * (int64_t)NS_PER_SECOND + nanoseconds : 0;
}

__attribute__((constructor)) static void read_own_offset(void)
{
    clock_namespace_offset_ns = read_offset("/proc/self/timens_offsets");
}

int64_t clock_offset_of(int pid)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/timens_offsets", pid);
    return read_offset(path);
}
