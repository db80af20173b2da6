/*
 * Notes when files grow, on a thread of its own. A perf map has no times, and its reader can be kept from it for a long
 * while, as by debug information that is being loaded. New code would then take the samples of the code that it
 * replaces.
 */
#pragma once

#include <stdint.h>

/* Borrows the descriptor. */
struct growth *growth_watch(int fd);
void growth_unwatch(struct growth *growth);

/* The latest time at which the file was seen to have no more than `size` bytes; or 0. Ask with growing sizes. */
uint64_t growth_last_within(struct growth *growth, uint64_t size);
