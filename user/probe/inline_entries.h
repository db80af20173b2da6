/*
 * Where an inlined copy is entered, if the compiler does not say. Its lowest address may be a stray instruction on a
 * cold path, the body of its loop, or one of several ways in.
 */
#pragma once

#include "probe/flow.h"

/* A new array of addresses, no two of which lie on one path. `ranges` are the copy's, of struct span. */
GArray *inline_entries_find(const struct flow *flow, const GArray *ranges, uint64_t lowest);

/*
 * If a loop of the copy leads back to the entry: a new array of the instructions by which that loop is entered, each of
 * which leads nowhere else. Otherwise NULL.
 */
GArray *inline_entries_before_loop(const struct flow *flow, const GArray *ranges, uint64_t entry);
