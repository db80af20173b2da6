/*
 * From registers and stack bytes to a named, interned stack: unwind, then name. Every stack that this gives is its
 * own, and lasts until the next renewal, which happens only between two turns of the main context.
 */
#pragma once

#include "kernel/record.h"
#include "runtime/runtimes.h"

/* Borrows the runtimes. `with_lines`: files, lines and inlined frames, which cost reading DWARF. */
struct stacks *stacks_create(struct runtimes *runtimes, bool with_lines);
void stacks_destroy(struct stacks *stacks);

/*
 * Unwinds a thread of a context as it is now. Each frame's `owner` is its struct module, borrowed from the context:
 * whoever keeps the frames beyond the present call takes references.
 */
enum unwind_end stacks_unwind(struct stacks *stacks, const struct context *context, const struct registers *registers,
                              const struct memory *stack, struct unwind_frame *frames, struct registers *all_registers,
                              size_t *count);

/* Finds the managed code that such frames run. The thread still stands where it was unwound, and `stack` is all memory.
 */
struct spots stacks_find_spots(struct stacks *stacks, struct walked walked);

/*
 * Names such frames. One of them can become several, all but the outermost of which are marked `inlined`; and Python's
 * frames come on top of their evaluator's. `spots` may be NULL, and `context` then too.
 */
const struct stack *stacks_name(struct stacks *stacks, const struct context *context, const struct unwind_frame *frames,
                                size_t count, enum unwind_end end, const struct spots *spots);

bool stacks_find_recipe(struct stacks *stacks, const struct context *context, struct recipe *recipe);

/* How a probe's place differs from the one that its stack should show. Zeros stand for a sample. */
struct stack_origin {
    uint64_t returned_from; /* a pc in the function that a uretprobe has just left */
    uint64_t moved_by;      /* a probe that was moved may sit in a later line, or in an inlined callee */
    bool is_hurried;        /* a name that may take long to find is put off until stacks_name_late() */
};

struct late_naming {
    const struct context *context; /* it must still have the modules that it had at `time_ns` */
    uint64_t time_ns;              /* when the stack was taken */
    /* May be NULL. It is asked about each frame that was not put off, and gives a module to name it anew, or NULL. */
    struct module *(*find_module)(const struct late_naming *naming, const struct frame *frame, bool is_return);
    const void *user;
};

/* Gives the same stack with the names that were put off. `stack` may be NULL. */
const struct stack *stacks_name_late(struct stacks *stacks, const struct stack *stack,
                                     const struct late_naming *naming);

struct recorded_stack {
    const struct stack *stack; /* NULL if the record has none */
    const char *shortfall;     /* a literal that says why it is incomplete; NULL if it is whole */
};

/* `context` may be NULL. */
struct recorded_stack stacks_of_record(struct stacks *stacks, const struct context *context,
                                       const struct record *record, struct stack_origin origin);

/* The two halves of that. Kernel frames are innermost first, and go on top of `caller`. */
struct recorded_stack stacks_user_part(struct stacks *stacks, const struct context *context,
                                       const struct record *record, struct stack_origin origin);
const struct stack *stacks_of_kernel(struct stacks *stacks, const struct stack *caller, const void *pcs, size_t count);

/* Begins to read the kernel's names, which takes a while, ahead of need. */
void stacks_expect_kernel_frames(struct stacks *stacks);

const struct stack *stacks_push(struct stacks *stacks, const struct stack *caller, const struct frame *frame);

/* How a summary explains an incomplete stack; NULL for a whole one. */
const char *stacks_shortfall(enum unwind_end end);

/* Whether the table has grown so large or old that a long run's memory would not stay flat. */
bool stacks_need_renewal(const struct stacks *stacks, uint64_t now_ns);

/* Starts the table afresh. `keep` must replace each stack that is still needed by its stacks_carry_over(). */
void stacks_renew(struct stacks *stacks, void (*keep)(void *user), void *user);
const struct stack *stacks_carry_over(struct stacks *stacks, const struct stack *stack);
