#include "engine/totals.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/probes.h"
#include "engine/tallies.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

/* One function of one module's name, however many processes or copies of the file there were. */
struct total {
    struct count_event event;
    bool is_histogram, lacks_debug_info;
    GTree *cells; /* bucket -> count */
};

struct totals {
    GHashTable *by_name;     /* owns each struct total */
    GHashTable *by_function; /* BPF's number for a function -> struct total */
};

static void total_destroy(void *pointer)
{
    struct total *total = pointer;
    g_tree_unref(total->cells);
    g_free(total);
}

static int compare_buckets(const void *a, const void *b)
{
    return GPOINTER_TO_INT(a) - GPOINTER_TO_INT(b);
}

static struct total *total_for(struct totals *totals, const struct placement *placement,
                               const struct plan_function *function)
{
    char *key = g_strdup_printf("%u/%s/%s", placement->probe->index, placement->module_name, function->name);
    struct total *total = g_hash_table_lookup(totals->by_name, key);
    if (total) {
        g_free(key);
        return total;
    }
    total = g_new(struct total, 1);
    *total = (struct total){
        .event = {.module = placement->module_name, .function = function->name},
        .is_histogram = placement->probe->breakpoint.action == BREAKPOINT_HISTOGRAM,
        .lacks_debug_info = function->lacks_debug_info,
        .cells = g_tree_new(compare_buckets),
    };
    g_hash_table_insert(totals->by_name, key, total);
    return total;
}

static void add_placement(struct engine *engine, struct totals *totals, const struct placement *placement)
{
    const struct plan *plan = placement->plan;
    for (size_t i = 0; i < plan->functions->len; i++) {
        const struct plan_function *function = plan->functions->pdata[i];
        struct total *total = total_for(totals, placement, function);
        total->event.inlined_sites += function->inlined_sites;
        g_hash_table_insert(totals->by_function, GUINT_TO_POINTER(placement->first_site + function->index), total);
    }
    g_autofree struct site_entry *entries = placement_read_sites(engine, placement);
    for (size_t i = 0; i < plan->sites->len; i++) {
        struct total *total = g_hash_table_lookup(totals->by_function, GUINT_TO_POINTER(entries[i].function));
        if (!total)
            continue;
        total->event.count += entries[i].hits;
        total->event.total_ns += entries[i].total_ns;
    }
}

static void add_histograms(struct engine *engine, struct totals *totals)
{
    int map = programs_map_fd(engine->programs, "histograms");
    struct histogram_key key, *previous = NULL;
    for (uint64_t count; !bpf_map_get_next_key(map, previous, &key); previous = &key) {
        struct total *total = g_hash_table_lookup(totals->by_function, GUINT_TO_POINTER(key.function));
        void *bucket = GUINT_TO_POINTER(key.bucket);
        if (total && !bpf_map_lookup_elem(map, &key, &count))
            g_tree_insert(total->cells, bucket,
                          GSIZE_TO_POINTER(count + GPOINTER_TO_SIZE(g_tree_lookup(total->cells, bucket))));
    }
}

/* The inverse of bucket_of() in BPF. */
static uint64_t bucket_start(unsigned bucket)
{
    return bucket < STEPS ? bucket : (uint64_t)(STEPS + bucket % STEPS) << (bucket / STEPS - 1);
}

static void emit_total(struct engine *engine, const struct total *total, uint64_t time_ns)
{
    struct event event = {.kind = EVENT_COUNT, .time_ns = time_ns, .count = total->event};
    g_autofree struct histogram_bucket *buckets = g_new(struct histogram_bucket, g_tree_nnodes(total->cells));
    tally_events(engine, total->event.count);
    if (total->is_histogram) {
        event.kind = EVENT_HISTOGRAM;
        event.count.buckets = buckets;
        event.count.count = 0;
        for (GTreeNode *cell = g_tree_node_first(total->cells); cell; cell = g_tree_node_next(cell)) {
            unsigned bucket = GPOINTER_TO_UINT(g_tree_node_key(cell));
            uint64_t count = GPOINTER_TO_SIZE(g_tree_node_value(cell));
            buckets[event.count.bucket_count++] =
                (struct histogram_bucket){bucket_start(bucket), bucket_start(bucket + 1), count};
            event.count.count += count;
        }
        tally_trouble(engine, "calls without a duration: unwound, left by a tail call, or still running",
                      total->event.count - MIN(event.count.count, total->event.count));
    }
    engine_emit(engine, &event);
}

static int most_called_first(const void *a, const void *b)
{
    const struct count_event *first = a, *second = b;
    if (first->count != second->count)
        return first->count < second->count ? 1 : -1;
    return strcmp(first->function, second->function) ?: strcmp(first->module, second->module);
}

void totals_emit(struct engine *engine)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, total_destroy);
    g_autoptr(GHashTable) by_function = g_hash_table_new(NULL, NULL);
    struct totals totals = {by_name, by_function};
    for (size_t i = 0; i < engine->probes->all->len; i++) {
        const struct probe *probe = engine->probes->all->pdata[i];
        bool is_kept = probe->breakpoint.action == BREAKPOINT_COUNT || probe->breakpoint.action == BREAKPOINT_HISTOGRAM;
        for (size_t j = 0; is_kept && j < probe->placements->len; j++)
            add_placement(engine, &totals, probe->placements->pdata[j]);
    }
    if (!g_hash_table_size(by_name))
        return;
    add_histograms(engine, &totals);
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_values(by_name), most_called_first);
    bool has_inlined_sites = false;
    for (GList *link = sorted; link; link = link->next) {
        emit_total(engine, link->data, clock_now_ns());
        has_inlined_sites |= ((const struct total *)link->data)->event.inlined_sites > 0;
    }
    if (has_inlined_sites && !engine->failure)
        log_note("a count with inlined sites may be too low: it misses calls that the compiler has unrolled or merged");
    const struct total *most = sorted ? sorted->data : NULL;
    if (most && !most->event.count && most->lacks_debug_info && !engine->failure)
        log_note("no call was counted; %s has no debug information, so calls that were inlined cannot be seen",
                 most->event.module);
}
