/* A function of snag's own, on which to try whether BPF can do an instruction in the kernel's place. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct emulation_trial {
    bool (*was_skipped)(void); /* runs the function, and tells whether `instruction` was skipped */
    const void *instruction;
    size_t length;
    size_t pc_offset; /* in a uprobe program's context */
};

extern const struct emulation_trial emulation_trial;
