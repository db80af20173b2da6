/* DWARF's call frame information: a row as a rule, and the value of a row's expressions. */
#pragma once

#include "base/arena.h"
#include "base/memory.h"
#include "symbols/binary.h"
#include "unwind/rule.h"

/* False if no row covers the address. A rule's expressions are copied into `arena`. */
bool cfi_rule(struct binary *binary, uint64_t address, struct arena *arena, struct rule *rule);

struct cfi_frame {
    const struct registers *registers;
    const struct memory *stack;
    uint64_t frame_address;
    bool met_unreadable; /* set when that is why an expression had no value */
};

/* Sets `frame_address` from a row. */
bool cfi_find_frame_address(struct cfi_frame *frame, const struct cfi_row *row);

/*
 * In the epilogue of a function that realigns the stack, GCC goes on placing registers by the frame pointer after
 * that has been restored. They have their caller's values by then.
 */
bool cfi_is_outdated(const struct cfi_frame *frame, struct cfi_expression expression);

/* The value that a register has in the caller. */
bool cfi_recover(struct cfi_frame *frame, struct cfi_expression expression, uint64_t *value);
