/* A compiled program for the machine of bpf/bytecode.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bpf/bytecode.h"

/* An empty one is a condition that always holds, a weight of 1, or nothing to copy. */
struct program {
    const struct vm_op *ops;
    size_t length;
};

/* What a program depends on, which decides how far its probe can move. */
struct program_inputs {
    uint32_t registers; /* a bit for each */
    bool reads_memory;
};

struct program_inputs program_inputs(struct program program);
