/* Keeps or drops events by the functions on their stacks, and takes the kernel's frames off those that stay. */
#pragma once

#include "events/event.h"

struct frame_rules {
    GPtrArray *focused; /* of GRegex, or NULL: some function must match one of them */
    GPtrArray *ignored; /* no function may match any of them */
    bool drops_kernel;  /* after the matching, which still sees those frames */
};

/* The rules are borrowed. */
struct frame_filter *frame_filter_create(const struct frame_rules *rules);
void frame_filter_destroy(struct frame_filter *filter);

/*
 * Whether the event stays. It may be changed: its stack, or the rows of totals, which last until the next call.
 * A total, or a call without a stack, goes by its function. A return shares the fate of its call.
 */
bool frame_filter_apply(struct frame_filter *filter, struct event *event);

/* For EVENT_FORGET_STACKS, and the end of a stream. */
void frame_filter_forget(struct frame_filter *filter);

/* The part of a stack that lies in user space. */
const struct stack *stack_without_kernel(const struct stack *stack);
