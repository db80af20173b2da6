/* What the weights of a profile count, and how views for people show them. page/amounts.js does the same. */
#pragma once

#include "events/event.h"

struct measure {
    enum profile_kind profile;
    uint64_t period_ns;
    const char *unit; /* what follows an amount: "samples", or "off CPU" after "1.20 ms" */
};

/* The unit may be the event's own string, which is not printable yet. */
struct measure measure_of_start(const struct start_event *start);

/* 746, 1.20 ms or 3.50 MiB. */
void measure_append(GString *out, const struct measure *measure, uint64_t weight);

/* 746 samples, 1.20 ms off CPU or 3.50 MiB in use. */
void measure_append_with_unit(GString *out, const struct measure *measure, uint64_t weight);

/* The room that any amount up to `whole` needs. */
int measure_width(const struct measure *measure, uint64_t whole);

/* Two columns of a table, the percentage and the amount, and the space after them. */
void measure_append_share(GString *out, const struct measure *measure, uint64_t part, uint64_t whole, int width);

/*
 * The frame whose own weight a sample counts as. That is the innermost one, except for waits and the heap. Every wait
 * ends in the scheduler and every block comes from an allocator, which says nothing. So these go to the innermost
 * managed function, or else to the innermost one outside the kernel, the allocator and the C and C++ libraries.
 */
const struct stack *measure_charged_frame(const struct measure *measure, const struct stack *stack);

static inline double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * part / whole : 0;
}
