/* Tallies summed by name, in the order in which the names came. */
#pragma once

#include "events/event.h"

struct tally_sums {
    GArray *sums;          /* struct tally */
    GHashTable *positions; /* plus 1 */
};

struct tally_sums tally_sums_create(void);
void tally_sums_destroy(struct tally_sums *tallies);
void tally_sums_clear(struct tally_sums *tallies);

/* Copies the names. */
void tally_sums_add(struct tally_sums *tallies, const struct tally *added, size_t count);
uint64_t tally_sums_count(const struct tally_sums *tallies, const char *what);

/* Lends both to the summary, until they next change. */
void tally_sums_show(struct summary_event *summary, const struct tally_sums *incomplete,
                     const struct tally_sums *troubles);
