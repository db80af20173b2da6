/* The input as a process's memory, repeated without end, so that every pointer leads somewhere and most lead in
 * circles. */
#pragma once

#include <glib.h>
#include <string.h>

#include "base/memory.h"

struct wrapped_memory {
    struct memory memory;
    const uint8_t *data;
    size_t size;
};

static size_t read_wrapped(const struct memory *memory, uint64_t address, void *buffer, size_t size)
{
    const struct wrapped_memory *wrapped = (const struct wrapped_memory *)memory;
    size_t offset = address % wrapped->size, count = MIN(size, wrapped->size - offset);
    if (count)
        memcpy(buffer, wrapped->data + offset, count);
    return count;
}

/* Fills `head` from the input's start, and makes memory of the rest. */
static bool split_input(const uint8_t *data, size_t size, void *head, size_t head_size, struct wrapped_memory *rest)
{
    if (size <= head_size)
        return false;
    memcpy(head, data, head_size);
    *rest = (struct wrapped_memory){{read_wrapped}, data + head_size, size - head_size};
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
