/* Compiled programs for the machine of bpf/bytecode.h: what they need, and running them in user space. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "symbols/location_code.h"

/* What a program depends on, which decides how far its probe can move. */
struct program_inputs {
    register_set registers; /* a bit for each */
    bool reads_memory;
    bool reads_thread; /* its ids or its name, which need not be the same at the end of a span */
};

struct program_inputs program_inputs(struct program program);

/* Whether it keeps within the machine's length and stack. */
bool program_fits(struct program program);

struct binder;

/* Where values are read from. The ids and the name are needed only by expressions that name them. */
struct value_source {
    const struct registers *registers;
    const struct memory *memory;
    uint32_t pid, tid;            /* 0 if unknown */
    const char *comm;             /* NULL if unknown */
    uint64_t bias;                /* of the module whose types the values have */
    struct vm_bindings *bindings; /* or NULL */
    /* Fills those in, for an expression that has just been compiled. May be NULL. */
    void (*bind)(const struct value_source *source, const struct binder *binder);
};

/* Runs a program that copies nothing. */
enum vm_failure program_run(struct program program, const struct value_source *source, uint64_t *result);
