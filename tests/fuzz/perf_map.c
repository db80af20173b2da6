/* Any bytes as a perf map that grows while it is read. */
#include "tests/fuzz/jit_listener.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    feed_file(jit_perf_map_create(fd, false, &LISTENER), fd, data, size);
    return 0;
}
