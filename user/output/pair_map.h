/* A hash table from two words to a pointer. Writers use it to remember what they derived from ids and pointers. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

/* A zeroed map is empty. */
struct pair_map {
    GHashTable *entries;
    struct arena arena;
};

/* The place of the key's value, which is NULL at first. It stays where it is until the map is cleared. */
void **pair_map_slot(struct pair_map *map, uint64_t first, uint64_t second);

void pair_map_clear(struct pair_map *map);
