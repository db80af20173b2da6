/*
 * Stepping one thread with uprobes. The trap flag is never used: it would outlive snag and kill the target.
 * A step puts probes where the thread can leave its line or frame, and judges each stop until one is the end.
 * It neither stops nor releases the thread; its owner does that, as step_judge() says.
 */
#pragma once

#include "debug/thread_stop.h"

enum step_kind {
    STEP_INSTRUCTION,
    STEP_INTO,
    STEP_OVER,
    STEP_OUT,
    STEP_TO_ADDRESS,
    STEP_TO_LINE,
    STEP_PAST_LINE, /* like STEP_OVER, but on to a later line, so that it leaves a loop */
    STEP_PASS,      /* only past the present instruction, whose breakpoints the thread has been seen at already */
};

struct step_request {
    enum step_kind kind;
    size_t frame; /* to leave, with the depth of an inlined function in it: 0 is the innermost */
    unsigned inline_depth;
    uint64_t address;
    const char *file; /* NULL for the present one */
    uint32_t line;
    /* One of its probes has stopped the thread. */
    void (*on_stop)(void *user, const struct probe_stop *stop);
    void *user;
};

struct step *step_create(struct thread_stop *stop, const struct step_request *request, GError **error);
void step_destroy(struct step *step);

enum step_verdict {
    STEP_RUN, /* release the thread, and judge again when it has stopped */
    STEP_DONE,
    STEP_FAILED,
};

/* Call it first with the stop that the step was made from. It may move what the stop shows on. */
enum step_verdict step_judge(struct step *step, struct thread_stop *stop, GError **error);

/* When a STEP_OUT is done: the results of the function, or NULL. */
const struct value *step_results(const struct step *step, struct thread_stop *stop, struct arena *arena, size_t *count);
