/* The copies of a function that the compiler has put into its callers. */
#pragma once

#include "base/arena.h"
#include "probe/pattern.h"
#include "symbols/source.h"

/* A new array of struct inlined_copy: those that match. Names live in the arena or with the binary. */
GArray *inlines_find(struct binary *binary, const struct pattern *pattern, struct arena *arena);
