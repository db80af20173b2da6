/* Any bytes as a jitdump that grows while it is read. */
#include "tests/fuzz/jit_listener.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    feed_file(jit_dump_create(fd, 0, &LISTENER), fd, data, size);
    return 0;
}
