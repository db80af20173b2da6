/* The registers of one frame. Outer frames, and frames seen from BPF, know only some of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "bpf/arch/registers.h"

struct registers {
    uint64_t value[REGISTER_COUNT];
    register_set known;
    uint64_t thread_pointer; /* 0 if unknown */
    /* Only the innermost frame of a stopped thread has these; otherwise NULL. */
    const uint8_t (*vectors)[VECTOR_REGISTER_SIZE];
    uint32_t lost_vectors; /* a bit for each that has been overwritten since */
};

static inline bool registers_know(const struct registers *registers, unsigned number)
{
    return number < REGISTER_COUNT && (registers->known >> number & 1);
}
