#include "symbols/ranges.h"

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end, uint64_t value)
{
    if (start >= end)
        return;
    if (!ranges->items)
        ranges->items = g_array_new(false, false, sizeof(struct range));
    struct range range = {.start = start, .end = end, .value = value};
    g_array_append_val(ranges->items, range);
}

static int compare_starts(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void ranges_sort(struct ranges *ranges)
{
    if (!ranges->items)
        return;
    g_array_sort(ranges->items, compare_starts); /* stable */
    uint64_t reach = 0;
    for (size_t i = 0; i < ranges->items->len; i++) {
        struct range *range = &g_array_index(ranges->items, struct range, i);
        range->reach = reach = MAX(reach, range->end);
    }
}

const struct range *ranges_find(const struct ranges *ranges, uint64_t address)
{
    if (!ranges->items)
        return NULL;
    const struct range *items = &g_array_index(ranges->items, struct range, 0);
    size_t low = 0, high = ranges->items->len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    const struct range *found = NULL;
    while (low-- && items[low].reach > address && (!found || found->start == items[low].start))
        if (items[low].end > address)
            found = &items[low];
    return found;
}

void ranges_deinit(struct ranges *ranges)
{
    g_clear_pointer(&ranges->items, g_array_unref);
}
