/* The copies of a function that the compiler has put into its callers. */
#pragma once

#include "base/arena.h"
#include "probe/pattern.h"
#include "symbols/source.h"
#include "symbols/variable.h"

/* A new array of struct inlined_copy: those that match. Names live in the arena or with the binary. */
GArray *inlines_find(struct binary *binary, const struct pattern *pattern, struct arena *arena);

/* Whether the copy's own code jumps to its entry. Nothing tells whether that loop is the function's or its caller's. */
bool inlines_loops_to_entry(struct binary *binary, struct inlined_copy *copy);

/* Its parameters at its entry, without those that are not in their places there. */
struct variables inlines_variables(struct binary *binary, struct inlined_copy *copy, struct arena *arena);
