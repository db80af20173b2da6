/* A probe with a condition and an action. It is pending until it resolves, which it does in each context anew. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum breakpoint_action {
    BREAKPOINT_COUNT,
    BREAKPOINT_HISTOGRAM,
    BREAKPOINT_LOG,
    BREAKPOINT_SAMPLE,
    BREAKPOINT_STOP,
};

struct breakpoint {
    uint64_t id;
    char *text;
    enum breakpoint_action action;
    GHashTable *contexts; /* the set of struct context in which it is resolved now; it does not own them */
    bool ever_resolved;
    uint64_t hit_count;
    uint64_t ignore_count; /* how many more hits pass without a stop */
    bool one_shot;
    bool is_spent; /* a one-shot that has stopped a thread */
};

/* Copies `text`. */
void breakpoint_init(struct breakpoint *breakpoint, uint64_t id, const char *text, enum breakpoint_action action);
void breakpoint_deinit(struct breakpoint *breakpoint);

struct context;
/* The context is borrowed, so the caller must unresolve the breakpoint when that context is removed. */
void breakpoint_resolve(struct breakpoint *breakpoint, struct context *context);
void breakpoint_unresolve(struct breakpoint *breakpoint, struct context *context);

/* Counts a hit whose condition held, and says whether it stops the thread. A one-shot stops once only. */
bool breakpoint_take_hit(struct breakpoint *breakpoint);

/* Gives a breakpoint the counts of one that it replaces. */
void breakpoint_carry_over(struct breakpoint *to, const struct breakpoint *from);
