#include "collect/totals.h"

#include "base/clock.h"
#include "base/log.h"
#include "kernel/map.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

/* One function of one module's name, however many processes or copies of the file there were. */
struct total {
    struct count_event event; /* owns its names */
    bool is_histogram, lacks_debug_info;
    GTree *cells; /* bucket -> count */
};

struct totals {
    struct collector collector;
    const struct collector_setup *setup;
    GHashTable *by_name;     /* owns each struct total */
    GHashTable *by_function; /* while sites are being read: BPF's number for a function -> struct total */
    bool is_over;
};

static void total_destroy(void *pointer)
{
    struct total *total = pointer;
    g_free((char *)total->event.module);
    g_free((char *)total->event.function);
    g_tree_unref(total->cells);
    g_free(total);
}

static int compare_buckets(const void *a, const void *b)
{
    return GPOINTER_TO_INT(a) - GPOINTER_TO_INT(b);
}

static struct total *total_for(struct totals *totals, const struct installation *installation,
                               const struct plan_function *function)
{
    char *key = g_strdup_printf("%u/%s/%s", installation->probe->index, installation->module_name, function->name);
    struct total *total = g_hash_table_lookup(totals->by_name, key);
    if (total) {
        g_free(key);
        return total;
    }
    total = g_new(struct total, 1);
    *total = (struct total){
        .event = {.module = g_strdup(installation->module_name), .function = g_strdup(function->name)},
        .is_histogram = installation->probe->breakpoint.action == BREAKPOINT_HISTOGRAM,
        .lacks_debug_info = function->lacks_debug_info,
        .cells = g_tree_new(compare_buckets),
    };
    g_hash_table_insert(totals->by_name, key, total);
    return total;
}

static void add_sites(struct totals *totals, const struct installation *installation)
{
    enum breakpoint_action action = installation->probe->breakpoint.action;
    if (action != BREAKPOINT_COUNT && action != BREAKPOINT_HISTOGRAM)
        return;
    const struct plan *plan = installation->plan;
    for (size_t i = 0; i < plan->functions->len; i++) {
        const struct plan_function *function = plan->functions->pdata[i];
        struct total *total = total_for(totals, installation, function);
        total->event.inlined_sites = MAX(total->event.inlined_sites, function->inlined_sites);
        g_hash_table_insert(totals->by_function, GUINT_TO_POINTER(installation->first_site + function->index), total);
    }
    g_autofree struct site_entry *entries = installation_read_sites(totals->setup->installations, installation);
    for (size_t i = 0; i < plan->sites->len; i++) {
        struct total *total = g_hash_table_lookup(totals->by_function, GUINT_TO_POINTER(entries[i].function));
        if (!total)
            continue;
        total->event.count += entries[i].hits;
        total->event.inlined_hits += g_array_index(plan->sites, struct site, i).is_inlined ? entries[i].hits : 0;
        total->event.total_ns += entries[i].total_ns;
    }
}

static bool take_cell(void *user, const void *key, const void *value)
{
    const struct totals *totals = user;
    const struct histogram_key *cell = key;
    struct total *total = g_hash_table_lookup(totals->by_function, GUINT_TO_POINTER(cell->function));
    if (!total)
        return false;
    void *bucket = GUINT_TO_POINTER(cell->bucket);
    uint64_t count = *(const uint64_t *)value + GPOINTER_TO_SIZE(g_tree_lookup(total->cells, bucket));
    g_tree_insert(total->cells, bucket, GSIZE_TO_POINTER(count));
    return !totals->is_over;
}

/* Takes what BPF has kept for those installations, which must then count no more. */
static void harvest(struct totals *totals, const GList *installations)
{
    bool has_histograms = false;
    for (const GList *link = installations; link; link = link->next) {
        const struct installation *installation = link->data;
        add_sites(totals, installation);
        has_histograms |= installation->probe->breakpoint.action == BREAKPOINT_HISTOGRAM;
    }
    if (has_histograms)
        map_sweep(totals->setup->maps.histograms, take_cell, totals);
    g_hash_table_remove_all(totals->by_function);
}

static void on_destroying(void *totals, const struct installation *installation)
{
    harvest(totals, &(GList){.data = (void *)installation});
}

/* The inverse of bucket_of() in BPF. */
static uint64_t bucket_start(unsigned bucket)
{
    return bucket < STEPS ? bucket : (uint64_t)(STEPS + bucket % STEPS) << (bucket / STEPS - 1);
}

static void emit_total(struct outlet *outlet, const struct total *total, uint64_t time_ns)
{
    struct event event = {.kind = EVENT_COUNT, .time_ns = time_ns, .count = total->event};
    g_autofree struct histogram_bucket *buckets = g_new(struct histogram_bucket, g_tree_nnodes(total->cells));
    tally_events(outlet->tallies, total->event.count);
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
        tally_trouble(outlet->tallies, "calls without a duration: unwound, left by a tail call, or still running",
                      total->event.count - MIN(event.count.count, total->event.count));
    }
    outlet_emit(outlet, &event);
}

static int most_called_first(const void *a, const void *b)
{
    const struct count_event *first = a, *second = b;
    if (first->count != second->count)
        return first->count < second->count ? 1 : -1;
    return strcmp(first->function, second->function) ?: strcmp(first->module, second->module);
}

static void emit_all(struct outlet *outlet, GHashTable *by_name)
{
    g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_values(by_name), most_called_first);
    bool has_inlined_sites = false;
    for (GList *link = sorted; link; link = link->next) {
        emit_total(outlet, link->data, clock_now_ns());
        has_inlined_sites |= ((const struct total *)link->data)->event.inlined_sites > 0;
    }
    if (has_inlined_sites && !outlet->failure)
        log_note("passes through inlined copies may be too low a count of calls: a compiler unrolls and merges them");
    const struct total *most = sorted ? sorted->data : NULL;
    if (most && !most->event.count && most->lacks_debug_info && !outlet->failure)
        log_note("no call was counted; %s has no debug information, so calls that were inlined cannot be seen",
                 most->event.module);
}

static void flush(struct collector *collector, uint64_t time_ns G_GNUC_UNUSED, enum flush_reason reason)
{
    struct totals *totals = (struct totals *)collector;
    if (reason != FLUSH_RUN || totals->is_over)
        return;
    totals->is_over = true;
    g_autoptr(GList) all = installations_list(totals->setup->installations);
    harvest(totals, all);
    emit_all(totals->setup->outlet, totals->by_name);
}

static void destroy(struct collector *collector)
{
    struct totals *totals = (struct totals *)collector;
    installations_unobserve(totals->setup->installations, totals);
    g_hash_table_unref(totals->by_function);
    g_hash_table_unref(totals->by_name);
    g_free(totals);
}

struct collector *totals_create(const struct collector_setup *setup)
{
    struct totals *totals = g_new(struct totals, 1);
    *totals = (struct totals){
        .collector = {.flush = flush, .destroy = destroy},
        .setup = setup,
        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, total_destroy),
        .by_function = g_hash_table_new(NULL, NULL),
    };
    installations_observe(setup->installations,
                          (struct installation_observer){.on_destroying = on_destroying, .user = totals});
    return &totals->collector;
}
