/* The jumps and calls by which one call comes to an entry again. Each leaves a mark, so that the entry lets it pass. */
#pragma once

#include "probe/entries.h"

struct reentry {
    struct instruction instruction;
    struct program guard;
};

/* Appends those (struct reentry) that lead to `start`, where the entry's calls begin. False if one takes no probe. */
bool reentries_find(struct binary *binary, const struct entry *entry, uint64_t start, GArray *reentries,
                    struct arena *arena);

/* The same for any place in a function. Also false if a jump from elsewhere, or through a table, may lead there. */
bool reentries_find_within(struct binary *binary, struct span function, uint64_t place, GArray *reentries,
                           struct arena *arena);
