/* From registers and stack memory to frames, choosing for each among CFI, the frame pointer and known stubs. */
#pragma once

#include "base/memory.h"
#include "base/registers.h"
#include "bpf/goroutine.h"
#include "symbols/binary.h"

enum {
    UNWIND_MAX_FRAMES = 4096
};

/* What lies at an address of the process. */
struct unwind_code {
    uint64_t start, end;   /* the answer holds for this whole range */
    struct binary *binary; /* NULL for generated code without CFI, and for a file that cannot be read */
    uint64_t bias;
    uint64_t function_start, function_size; /* of generated code that has a name; else 0 */
    uint64_t host_pc;                       /* in the function in whose frame generated code may run; or 0 */
    bool is_generated, is_root;
    bool switches_stacks; /* its frame pointer may lead to another stack */
    bool is_uprobes_page;
    void *owner; /* handed back in the frame */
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

struct unwind_frame {
    uint64_t pc;
    uint64_t frame_address; /* the canonical one; 0 if unknown */
    void *owner;
    bool is_return; /* the pc is a return address, so the call is at pc - 1 */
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
