/* From registers and stack memory to frames, choosing for each among CFI, the frame pointer and known stubs. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "bpf/goroutine.h"
#include "symbols/binary.h"

enum {
    UNWIND_MAX_FRAMES = 4096
};

struct unwind_frame {
    uint64_t pc;
    uint64_t frame_address; /* the canonical one; 0 if unknown */
    void *owner;
    bool is_return;            /* the pc is a return address, so the call is at pc - 1 */
    struct stepper *stepper;   /* that it was given to, or NULL */
    uint64_t object, position; /* the stepper's own */
};

struct frame_step {
    const struct registers *registers;
    const struct memory *stack;
    struct unwind_frame *frame;
    bool (*is_native_return)(struct frame_step *step, uint64_t address); /* into a file's code */
    uint64_t caller_pc, caller_sp, caller_fp;
    bool is_return; /* of the caller; true unless the stepper changes it */
};

/* A runtime that unwinds its own code. False if it cannot tell the caller. */
struct stepper {
    bool (*step)(struct stepper *stepper, struct frame_step *step);
};

/* What lies at an address of the process. */
struct unwind_code {
    uint64_t start, end;   /* the answer holds for this whole range */
    struct binary *binary; /* NULL for generated code without CFI, and for a file that cannot be read */
    uint64_t bias;
    uint64_t function_start, function_size; /* of generated code that has a name; else 0 */
    uint64_t host_pc;                       /* in the function in whose frame generated code may run; or 0 */
    bool is_generated, is_root;
    bool switches_stacks;    /* its frame pointer may lead to another stack */
    bool has_frame_pointers; /* wherever it has no CFI and makes a call */
    bool is_uprobes_page;
    struct stepper *stepper; /* or NULL */
    void *owner;             /* handed back in the frame */
};

struct unwind_request {
    const struct registers *registers;
    const struct memory *stack;
    const struct memory *text; /* the live process, to recognise stubs in generated code; may be NULL */
    bool (*find_code)(void *user, uint64_t address, struct unwind_code *code); /* false: not executable */
    void *user;
    const struct stack_switches *switches; /* NULL if `stack` is all of the process's memory, which tells them */
    bool starts_at_return;                 /* the pc is a return address, not an instruction about to run */
    struct registers *all_registers;       /* NULL, or room for each frame's */
};

enum unwind_end {
    UNWIND_ROOT,
    UNWIND_NO_RULE,
    UNWIND_UNREADABLE_STACK,
    UNWIND_UNMAPPED_CODE,
    UNWIND_TOO_DEEP,
    UNWIND_END_COUNT,
};

/* Fills at most UNWIND_MAX_FRAMES frames, innermost first. */
enum unwind_end unwind(const struct unwind_request *request, struct unwind_frame *frames, size_t *count);

/* For the closing summary: "no unwind rule". */
const char *unwind_end_reason(enum unwind_end end);
