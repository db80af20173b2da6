/* A table in which totals of the same function and key add up. It keeps copies of what it is given. */
#pragma once

#include "base/cleanup.h"
#include "events/total.h"

struct rows *rows_create(void);
void rows_destroy(struct rows *rows);
DEFINE_AUTO(rows, rows_destroy)

/* Rows that differ only in `twin` stay apart, as those of two probes on one function do. The row is the table's. */
struct row *rows_add(struct rows *rows, const struct total *part, unsigned twin);
void row_add_bucket(struct row *row, struct histogram_bucket bucket);

/* Adds a row of a finished table. Equal rows with the same `table_id`, which is above 0, are twins. */
void rows_merge(struct rows *rows, const struct total *total, uint64_t table_id);

/* Whether it has the kind of key and amount that the rows so far have. */
bool rows_suit(const struct rows *rows, const struct total *total);

/* Valid until the table changes. */
struct totals_event rows_sorted(struct rows *rows);

/* The first `limit` rows of a table, and one for the rest. The result borrows from both; `spare` is a new table. */
struct totals_event rows_limit(struct rows *spare, const struct totals_event *table, size_t limit);
