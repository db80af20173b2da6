/* Address ranges, each with a number, that are added once and then looked up. They may overlap. Zeroed is empty. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
    uint64_t value;
    uint64_t reach; /* the furthest end of this range and all before it, which bounds a search backwards */
};

struct ranges {
    GArray *items;
};

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end, uint64_t value);

/* Call between the last ranges_add and the first ranges_find. */
void ranges_sort(struct ranges *ranges);

/* Of those that cover the address, the one that starts last, and of several such the first added. Or NULL. */
const struct range *ranges_find(const struct ranges *ranges, uint64_t address);

void ranges_deinit(struct ranges *ranges);
