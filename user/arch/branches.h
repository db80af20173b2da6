/*
 * Which jumps lead where. Decoding a whole binary would take seconds, so these look for bytes that could be such a
 * jump, at any offset, and decode only to rule one out. They can find too much, but miss no direct jump.
 */
#pragma once

#include "probe/code.h"

/* Whether a direct jump or call, from anywhere in the binary, may land in `targets`. */
bool branches_may_enter(struct binary *binary, struct span targets);

/* Whether the function may jump through a table, whose targets cannot be told. */
bool branches_may_use_table(struct binary *binary, struct span function);

/* Appends the addresses (uint64_t) of the function's direct jumps to `target`. */
void branches_find(struct binary *binary, struct span function, uint64_t target, GArray *jumps);
