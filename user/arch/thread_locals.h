/* Where a thread's own variables are. */
#pragma once

#include "symbols/location.h"

/* From the thread pointer to the thread-local variables of a program. Those of a library are placed at run time. */
bool thread_locals_of_program(struct binary *binary, int64_t *offset);

/*
 * Emits code that pushes the address of a binary's thread-local variables. The code is to run at `pc`, which is an
 * address in that binary. False if the binary does not show where they are.
 */
bool thread_locals_emit_start(struct binary *binary, uint64_t pc, GArray *code);

/* errno's distance from the thread pointer is the word at `slot`, if that is not 0, plus `offset`. */
struct errno_place {
    uint64_t slot, offset;
};

/* False unless this binary is a C library, or has one linked in. */
bool thread_locals_find_errno(struct binary *binary, struct errno_place *place);
