#include "base/cached_memory.h"

#include <string.h>

enum {
    PIECE_BYTES = 4096, /* no page is smaller */
    MAX_PIECES = 1024,
};

struct cached_piece {
    size_t size;
    uint8_t bytes[PIECE_BYTES];
};

static const struct cached_piece *piece_at(const struct cached_memory *cached, uint64_t start)
{
    struct cached_piece *piece = g_hash_table_lookup(cached->pages, GSIZE_TO_POINTER(start));
    if (piece)
        return piece;
    if (g_hash_table_size(cached->pages) == MAX_PIECES)
        g_hash_table_remove_all(cached->pages);
    piece = g_new(struct cached_piece, 1);
    piece->size = cached->source->read(cached->source, start, piece->bytes, PIECE_BYTES);
    g_hash_table_insert(cached->pages, GSIZE_TO_POINTER(start), piece);
    return piece;
}

static size_t read_cached(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    size_t done = 0;
    for (size_t part = 1; part && done < size; done += part) {
        size_t offset = (address + done) % PIECE_BYTES;
        const struct cached_piece *piece = piece_at((const struct cached_memory *)memory, address + done - offset);
        part = MIN(size - done, piece->size - MIN(offset, piece->size));
        memcpy((uint8_t *)buffer + done, piece->bytes + offset, part);
    }
    return done;
}

struct cached_memory cached_memory_of(const struct memory *source)
{
    return (struct cached_memory){{read_cached}, source, g_hash_table_new_full(NULL, NULL, NULL, g_free)};
}

void cached_memory_deinit(struct cached_memory *cached)
{
    g_hash_table_unref(cached->pages);
}
