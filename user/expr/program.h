/* Compiled programs for the machine of bpf/bytecode.h: what they need, and running them in user space. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "symbols/location_code.h"

/* What a program depends on, which decides how far its probe can move. */
struct program_inputs {
    register_set registers; /* a bit for each */
    bool reads_memory;
};

struct program_inputs program_inputs(struct program program);

/* Whether it keeps within the machine's length and stack. */
bool program_fits(struct program program);

/* Where values are read from. The ids and the name are needed only by expressions that name them. */
struct value_source {
    const struct registers *registers;
    const struct memory *memory;
    uint32_t pid, tid; /* 0 if unknown */
    const char *comm;  /* NULL if unknown */
};

/* Runs a program that copies nothing. */
enum vm_failure program_run(struct program program, const struct value_source *source, uint64_t *result);
