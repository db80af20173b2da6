/* A target's memory, wherever it comes from: the live process, or the pieces that BPF copied at an event. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct memory {
    /* Copies as many bytes from `address` on as can be read, up to `size`, and returns how many. */
    size_t (*read)(const struct memory *memory, uint64_t address, void *buffer, size_t size);
};

static inline bool memory_read(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    return memory->read(memory, address, buffer, size) == size;
}

/* 0 if it cannot be read. */
static inline uint64_t memory_word(const struct memory *memory, uint64_t address)
{
    uint64_t word;
    return memory_read(memory, address, &word, sizeof word) ? word : 0;
}

struct memory_piece {
    uint64_t address;
    size_t size;
    const uint8_t *bytes;
};

/* Memory of which only some pieces are known. They may overlap, and are borrowed. */
struct memory_snapshot {
    struct memory memory;
    const struct memory_piece *pieces;
    size_t count;
};

struct memory_snapshot memory_snapshot_of(const struct memory_piece *pieces, size_t count);
