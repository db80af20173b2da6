/*
 * Which module an address belonged to, at any time since the last prune. Ranges are [start, end).
 * Changes may come out of time order: at each address, the latest one at or before a time holds then.
 * Each operation costs a logarithm, plus the number of ranges that it touches.
 */
#pragma once

#include <stdbool.h>

#include "registry/module.h"

#define TIME_LATEST UINT64_MAX

struct region {
    uint64_t start, end; /* a range around the address asked for, all of which had this module at that time */
    struct module *module;
};

struct region_map *region_map_create(void);
void region_map_destroy(struct region_map *map);

/* From `time_ns` on the range belongs to `module`, of which the map takes references. */
void region_map_add(struct region_map *map, uint64_t start, uint64_t end, uint64_t time_ns, struct module *module);

/* From `time_ns` on, whatever of the range then belongs to `module` belongs to nothing. */
void region_map_end(struct region_map *map, uint64_t start, uint64_t end, uint64_t time_ns, struct module *module);

/*
 * The module in `found` is borrowed, and lives until a prune forgets it. If false, `found` has no module, and a range
 * around the address that had none.
 */
bool region_map_find(const struct region_map *map, uint64_t address, uint64_t time_ns, struct region *found);

/*
 * What overlaps the range now, uncut and in address order. The caller frees the array of struct region, which borrows
 * its modules.
 */
GArray *region_map_list(const struct region_map *map, uint64_t start, uint64_t end);

/* Forgets what had ended before `time_ns`. Costs only as much as there is to forget. */
void region_map_prune(struct region_map *map, uint64_t time_ns);
