/* Adds up the totals of captures, in a table for each kind of key and amount. */
#pragma once

#include "events/event.h"

struct totals_sums *totals_sums_create(void);
void totals_sums_destroy(struct totals_sums *sums);

/* False if there are too many kinds. */
bool totals_sums_add(struct totals_sums *sums, const struct event *event, GError **error);

/* What is added from now on is of another run. */
void totals_sums_end_stream(struct totals_sums *sums);

/* Writes the tables, and starts afresh. With `as_interval`, they bear the times of what was added last. */
bool totals_sums_write(struct totals_sums *sums, struct event_sink *sink, bool as_interval, GError **error);

/* Whether the event is of another interval or run than the one before. */
bool totals_sums_is_new_table(const struct totals_sums *sums, const struct event *event);
