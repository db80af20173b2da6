/* The input is a process's memory from address 0, where the descriptor lies. Then its second half takes that place. */
#include "jit/descriptor.h"
#include "tests/fuzz/jit_listener.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct memory_piece piece = {0, size, data};
    struct memory_snapshot snapshot = memory_snapshot_of(&piece, 1);
    auto_ptr(jit_reader) reader = jit_descriptor_create(&snapshot.memory, 0, size % 2, &LISTENER);
    reader->poll(reader, 1, false);
    piece = (struct memory_piece){0, size / 2, data + size / 2};
    reader->poll(reader, 2, true);
    jit_descriptor_clear(reader, 3);
    return 0;
}
