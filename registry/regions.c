#include "registry/regions.h"

struct change {
    uint64_t time_ns;
    struct module *module; /* a reference */
    bool is_end;           /* ends `module` only if that holds then, which a late change may alter */
};

/* A range whose addresses all have the same history. Segments never overlap. */
struct segment {
    uint64_t start, end;
    GArray *history;    /* struct change by time; equal times in the order in which they came */
    uint64_t expiry_ns; /* a prune past this time has something to forget here; TIME_LATEST for never */
};

struct region_map {
    GTree *by_address, *by_expiry; /* the keys are the segments */
};

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* By the end, so that a search for an address lands on the segment that holds it or on the next one. */
static int compare_addresses(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return compare_numbers(((const struct segment *)a)->end, ((const struct segment *)b)->end);
}

static int compare_expiries(const void *a, const void *b)
{
    int order = compare_numbers(((const struct segment *)a)->expiry_ns, ((const struct segment *)b)->expiry_ns);
    return order ? order : compare_addresses(a, b, NULL);
}

static struct change *change_at(const struct segment *segment, unsigned index)
{
    return &g_array_index(segment->history, struct change, index);
}

static void change_deinit(void *change)
{
    module_unref(((struct change *)change)->module);
}

static void segment_destroy(void *segment)
{
    g_array_unref(((struct segment *)segment)->history);
    g_free(segment);
}

static unsigned count_changes_until(const struct segment *segment, uint64_t time_ns)
{
    unsigned low = 0, high = segment->history->len;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        if (change_at(segment, middle)->time_ns <= time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The addition that holds after the first `count` changes, or NULL. */
static const struct change *holder_after(const struct segment *segment, unsigned count)
{
    unsigned next = count;
    while (next && change_at(segment, next - 1)->is_end)
        next--;
    if (!next)
        return NULL;
    const struct change *addition = change_at(segment, next - 1);
    for (; next < count; next++)
        if (change_at(segment, next)->module == addition->module)
            return NULL;
    return addition;
}

static struct module *owner_at(const struct segment *segment, uint64_t time_ns)
{
    const struct change *holder = holder_after(segment, count_changes_until(segment, time_ns));
    return holder ? holder->module : NULL;
}

static GTreeNode *node_ending_after(const struct region_map *map, uint64_t address)
{
    return g_tree_upper_bound(map->by_address, &(struct segment){.end = address});
}

static struct segment *segment_of(GTreeNode *node)
{
    return node ? g_tree_node_key(node) : NULL;
}

static void set_expiry(struct region_map *map, struct segment *segment, uint64_t expiry_ns)
{
    if (segment->expiry_ns == expiry_ns)
        return;
    if (segment->expiry_ns != TIME_LATEST)
        g_tree_remove(map->by_expiry, segment);
    segment->expiry_ns = expiry_ns;
    if (expiry_ns != TIME_LATEST)
        g_tree_insert(map->by_expiry, segment, NULL);
}

static void update_expiry(struct region_map *map, struct segment *segment)
{
    unsigned first = segment->history->len && change_at(segment, 0)->is_end ? 0 : 1;
    set_expiry(map, segment, first < segment->history->len ? change_at(segment, first)->time_ns : TIME_LATEST);
}

static struct segment *insert_segment(struct region_map *map, uint64_t start, uint64_t end)
{
    struct segment *segment = g_new(struct segment, 1);
    *segment = (struct segment){start, end, g_array_new(false, false, sizeof(struct change)), TIME_LATEST};
    g_array_set_clear_func(segment->history, change_deinit);
    g_tree_insert(map->by_address, segment, NULL);
    return segment;
}

/* Cuts off what lies below `address`, and gives that part. */
static struct segment *split(struct region_map *map, struct segment *segment, uint64_t address)
{
    struct segment *lower = insert_segment(map, segment->start, address);
    segment->start = address;
    g_array_append_vals(lower->history, segment->history->data, segment->history->len);
    for (unsigned i = 0; i < lower->history->len; i++)
        module_ref(change_at(lower, i)->module);
    update_expiry(map, lower);
    return lower;
}

/* A segment that begins at `start` and goes no further than `end`. */
static struct segment *carve(struct region_map *map, uint64_t start, uint64_t end)
{
    struct segment *segment = segment_of(node_ending_after(map, start));
    if (!segment || segment->start > start)
        return insert_segment(map, start, segment ? MIN(end, segment->start) : end);
    if (segment->start < start)
        split(map, segment, start);
    return segment->end > end ? split(map, segment, end) : segment;
}

static void apply(struct region_map *map, uint64_t start, uint64_t end, struct change change)
{
    while (start < end) {
        struct segment *segment = carve(map, start, end);
        module_ref(change.module);
        g_array_insert_val(segment->history, count_changes_until(segment, change.time_ns), change);
        update_expiry(map, segment);
        start = segment->end;
    }
}

struct region_map *region_map_create(void)
{
    struct region_map *map = g_new(struct region_map, 1);
    map->by_address = g_tree_new_full(compare_addresses, NULL, segment_destroy, NULL);
    map->by_expiry = g_tree_new(compare_expiries);
    return map;
}

void region_map_destroy(struct region_map *map)
{
    g_tree_unref(map->by_expiry);
    g_tree_unref(map->by_address);
    g_free(map);
}

void region_map_add(struct region_map *map, uint64_t start, uint64_t end, uint64_t time_ns, struct module *module)
{
    apply(map, start, end, (struct change){time_ns, module, .is_end = false});
}

void region_map_end(struct region_map *map, uint64_t start, uint64_t end, uint64_t time_ns, struct module *module)
{
    apply(map, start, end, (struct change){time_ns, module, .is_end = true});
}

bool region_map_find(const struct region_map *map, uint64_t address, uint64_t time_ns, struct region *found)
{
    GTreeNode *node = node_ending_after(map, address);
    const struct segment *segment = segment_of(node);
    if (segment && segment->start <= address) {
        *found = (struct region){segment->start, segment->end, owner_at(segment, time_ns)};
        return found->module;
    }
    const struct segment *below = segment_of(node ? g_tree_node_previous(node) : g_tree_node_last(map->by_address));
    *found = (struct region){below ? below->end : 0, segment ? segment->start : UINT64_MAX, NULL};
    return false;
}

GArray *region_map_list(const struct region_map *map, uint64_t start, uint64_t end)
{
    GArray *regions = g_array_new(false, false, sizeof(struct region));
    for (GTreeNode *node = node_ending_after(map, start); node; node = g_tree_node_next(node)) {
        const struct segment *segment = segment_of(node);
        if (segment->start >= end)
            break;
        struct region region = {segment->start, segment->end, owner_at(segment, TIME_LATEST)};
        struct region *last = regions->len ? &g_array_index(regions, struct region, regions->len - 1) : NULL;
        if (last && last->end == region.start && last->module == region.module)
            last->end = region.end;
        else if (region.module)
            g_array_append_val(regions, region);
    }
    return regions;
}

static bool is_one_addition(const struct segment *lower, const struct segment *upper)
{
    return lower && upper && lower->end == upper->start && lower->expiry_ns == TIME_LATEST &&
           upper->expiry_ns == TIME_LATEST && lower->history->len == 1 && upper->history->len == 1 &&
           change_at(lower, 0)->module == change_at(upper, 0)->module &&
           change_at(lower, 0)->time_ns == change_at(upper, 0)->time_ns;
}

/* Undoes a split once its reason is forgotten. Otherwise reused memory would crumble into ever more segments. */
static void join_at(struct region_map *map, uint64_t address)
{
    GTreeNode *node = node_ending_after(map, address);
    struct segment *upper = segment_of(node), *lower = node ? segment_of(g_tree_node_previous(node)) : NULL;
    if (is_one_addition(lower, upper)) {
        upper->start = lower->start;
        g_tree_remove(map->by_address, lower);
    }
}

static void forget_until(struct region_map *map, struct segment *segment, uint64_t time_ns)
{
    unsigned count = count_changes_until(segment, time_ns);
    const struct change *holder = holder_after(segment, count);
    if (holder) {
        struct change kept = *holder;
        *change_at(segment, holder - change_at(segment, 0)) = *change_at(segment, count - 1);
        *change_at(segment, --count) = kept;
    }
    g_array_remove_range(segment->history, 0, count);
    update_expiry(map, segment);
    if (!segment->history->len) {
        g_tree_remove(map->by_address, segment);
        return;
    }
    uint64_t end = segment->end;
    join_at(map, segment->start);
    join_at(map, end);
}

void region_map_prune(struct region_map *map, uint64_t time_ns)
{
    struct segment *segment;
    while ((segment = segment_of(g_tree_node_first(map->by_expiry))) && segment->expiry_ns < time_ns)
        forget_until(map, segment, time_ns - 1);
}
