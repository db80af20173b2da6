/* From the stack bytes in a record to a named, interned stack. */
#pragma once

#include "engine/internal.h"

struct stacks *stacks_create(void);
void stacks_destroy(struct stacks *stacks);

/* `context` may be NULL. `returned_from`, if not 0, is a pc in the function that a uretprobe has just left. */
const struct stack *stacks_of_record(struct engine *engine, struct context *context, const struct record *record,
                                     uint64_t returned_from);

/* The two halves of that. Kernel frames are innermost first, and go on top of `caller`. */
const struct stack *stacks_user_part(struct engine *engine, struct context *context, const struct record *record,
                                     uint64_t returned_from);
const struct stack *stacks_of_kernel(struct engine *engine, const struct stack *caller, const uint64_t *pcs,
                                     size_t count);

/* Begins to read the kernel's names, which takes a while, ahead of need. */
void stacks_expect_kernel_frames(struct engine *engine);

static inline const uint64_t *record_kernel_frames(const struct record *record)
{
    return (const uint64_t *)(record + 1) + record->fetched_size / sizeof(uint64_t);
}

/* Starts the table afresh when it has grown large or old, so that a long run's memory stays flat. */
void stacks_bound_memory(struct engine *engine, uint64_t now_ns);

const struct stack *stacks_push(struct engine *engine, const struct stack *caller, const struct frame *frame);

/* The same stack in the present table. */
const struct stack *stacks_carry_over(struct engine *engine, const struct stack *stack);

/* How a summary explains an incomplete stack; NULL for a whole one. */
const char *stacks_shortfall(enum unwind_end end);
