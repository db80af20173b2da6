#include "base/memory.h"

#include <glib.h>
#include <string.h>

/* Copies from the piece that has the most at `address`. */
static size_t read_one_piece(const struct memory_snapshot *snapshot, uint64_t address, void *buffer, size_t size)
{
    const uint8_t *best = NULL;
    size_t most = 0;
    for (size_t i = 0; i < snapshot->count && most < size; i++) {
        const struct memory_piece *piece = &snapshot->pieces[i];
        uint64_t offset = address - piece->address;
        if (offset < piece->size && piece->size - offset > most) {
            best = piece->bytes + offset;
            most = MIN(size, piece->size - offset);
        }
    }
    if (best)
        memcpy(buffer, best, most);
    return most;
}

static size_t read_snapshot(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    size_t done = 0;
    for (size_t got = 1; got && done < size; done += got)
        got =
            read_one_piece((const struct memory_snapshot *)memory, address + done, (char *)buffer + done, size - done);
    return done;
}

struct memory_snapshot memory_snapshot_of(const struct memory_piece *pieces, size_t count)
{
    return (struct memory_snapshot){.memory.read = read_snapshot, .pieces = pieces, .count = count};
}
