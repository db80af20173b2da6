/* How to get from a frame to its caller's, at one address. */
#pragma once

#include <elfutils/libdw.h>

#include "base/registers.h"

enum rule_kind {
    RULE_NONE,
    RULE_ROOT,
    RULE_OFFSETS,       /* the frame address is a register plus a constant, and the return address is saved */
    RULE_EXPRESSIONS,   /* any other row of CFI */
    RULE_SIGNAL_RETURN, /* the kernel's signal frame lies at the stack pointer */
    RULE_FRAME_POINTER,
    RULE_NEVER_RETURNS, /* so the code does not tell where its return address is */
    RULE_OFF_GOROUTINE, /* offsets from the stack pointer that the thread's goroutine had when it left its stack */
    RULE_IN_CALLBACK,   /* offsets on the thread's stack, of a frame that has a twin on the goroutine's */
    /* These two are offsets that were read off the instructions. Each is put to a test. */
    RULE_IF_CODE,       /* holds if the return address is executable */
    RULE_IF_AFTER_CALL, /* holds if it also follows a call */
};

struct cfi_expression {
    const Dwarf_Op *operations;
    size_t count;
};

struct cfi_row {
    struct cfi_expression frame_address;
    struct cfi_expression registers[REGISTER_COUNT]; /* empty where the row says nothing */
    bool is_signal_frame;
};

/* Those that a function keeps for its caller, the frame pointer first. */
extern const uint8_t preserved_registers[PRESERVED_COUNT];

struct rule {
    uint8_t kind;
    uint8_t base;                   /* the register */
    int16_t return_address;         /* where it is saved, from the frame address */
    int16_t saved[PRESERVED_COUNT]; /* from the frame address; 0 for a register that still has its value */
    union {
        int64_t offset;
        const struct cfi_row *row;
    };
};
