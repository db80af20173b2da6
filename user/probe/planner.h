/* A plan in the making: turns each point that matched into sites, or into a refusal. */
#pragma once

#include "probe/entries.h"

struct planner {
    struct plan *plan;
    const struct expr *condition; /* or NULL */
    struct plan_options options;
    bool defers;            /* the condition is decided at the return */
    bool saves_overwritten; /* as a probe that stops does */
    struct program saves;   /* of the entries that are added next, if they are an allocator's */

    GHashTable *functions; /* by name */
    GHashTable *taken;     /* which sites there are already */
    GError *first_error;   /* of an expression that some point could not take */
    unsigned misfits;      /* points where that was for more than an unavailable value */
};

/* `has_returns`: the kind of probe has any. */
void planner_init(struct planner *planner, struct plan *plan, const struct expr *condition,
                  const struct plan_options *options, bool has_returns);
void planner_deinit(struct planner *planner);
#define auto_planner __attribute__((cleanup(planner_deinit))) struct planner

/* If not, no DWARF types need be read. */
bool planner_needs_variables(const struct planner *planner);

/* A function's entry, and its exits if they are wanted. See exits_find() for `namesakes`. */
void planner_add_entry(struct planner *planner, const struct entry *entry, GHashTable *namesakes);

/* A place that has no return. */
struct point {
    const char *name;
    uint64_t address;
    struct variables variables;
    uint64_t semaphore_offset;
    bool is_inlined;
    bool is_trusted; /* an instruction is known to start there */
};

void planner_add_point(struct planner *planner, const struct point *point);

void planner_add_event(struct planner *planner, const struct event_point *point);

/* Orders the sites. Fails if there are none because of an expression. */
bool planner_finish(struct planner *planner, GError **error);
