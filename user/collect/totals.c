#include "collect/totals.h"

#include "base/clock.h"
#include "base/log.h"
#include "collect/groups.h"
#include "kernel/counters.h"

/* A closed interval waits this long, so that one which closes just before the end takes in the last instants. */
#define GRACE_NS (20 * NS_PER_MS)

enum {
    BOTH_EPOCHS = 3
};

struct totals {
    struct collector collector;
    const struct collector_setup *setup;
    struct key_names *names;
    struct rows *rows;
    GHashTable *hits_taken; /* struct installation -> an array with a count for each site */
    bool has_probes, has_spans, has_inlined_sites, is_over;
    char *module_without_debug_info; /* the first that a probe was in; or NULL */
    uint64_t calls, tracked_calls, ended_calls;

    unsigned timer;
    uint64_t due_ns, from_ns;
    uint64_t closed_ns;  /* of the interval whose groups are yet to be read; or 0 */
    uint64_t busy_slots; /* see groups_change_epoch() */
    uint64_t quiet_ns;   /* since when there are none */
};

static void add_empty_rows(struct totals *totals, const struct installation *installation)
{
    const struct question *question = installation->probe->request.plan.question;
    const GPtrArray *functions = installation->plan->functions;
    for (size_t i = 0; i < functions->len; i++) {
        const struct plan_function *function = functions->pdata[i];
        struct total row = groups_empty_row(installation, function);
        if ((!question || !question->keys->len) && !function->is_unlisted)
            rows_add(totals->rows, &row, installation->probe->index);
        totals->has_inlined_sites |= function->inlined_sites > 0;
        if (function->lacks_debug_info && !totals->module_without_debug_info)
            totals->module_without_debug_info = g_strdup(installation->module_name);
    }
}

/* Takes what its sites have counted since the last time. */
static void take_hits(struct totals *totals, const struct installation *installation)
{
    if (!probe_keeps_totals(installation->probe))
        return;
    const GArray *sites = installation->plan->sites;
    uint64_t *taken = g_hash_table_lookup(totals->hits_taken, installation);
    if (!taken)
        g_hash_table_insert(totals->hits_taken, (void *)installation, taken = g_new0(uint64_t, sites->len));
    totals->has_probes = true;
    totals->has_spans |= installation->probe->request.plan.span;
    add_empty_rows(totals, installation);
    g_autofree struct site_entry *entries = installation_read_sites(totals->setup->installations, installation);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        if (site->role != SITE_ENTRY)
            continue;
        struct total part = groups_empty_row(installation, site->function);
        part.count = MAX(entries[i].hits, taken[i]) - taken[i];
        part.inlined_hits = site->is_inlined ? part.count : 0;
        taken[i] += part.count;
        tally_events(totals->setup->outlet->tallies, part.count);
        if (site->flags & SITE_HAS_GROUPS)
            totals->tracked_calls += part.count;
        else if (part.count)
            rows_add(totals->rows, &part, installation->probe->index);
    }
}

static void take_all_hits(struct totals *totals)
{
    g_autoptr(GList) all = installations_list(totals->setup->installations);
    for (const GList *link = all; link; link = link->next)
        take_hits(totals, link->data);
}

static void take_groups(struct totals *totals, const struct installation *installation, unsigned epochs)
{
    struct harvest harvest = {totals->setup, totals->names, totals->rows,
                              installation,  epochs,        .empties = !totals->is_over};
    groups_harvest(&harvest);
    totals->ended_calls += harvest.ended_calls;
}

static void on_destroying(void *user, const struct installation *installation)
{
    struct totals *totals = user;
    if (totals->is_over)
        return;
    take_hits(totals, installation);
    g_hash_table_remove(totals->hits_taken, installation);
    if (probe_keeps_totals(installation->probe) && question_has_groups(installation->probe->request.plan.question))
        take_groups(totals, installation, BOTH_EPOCHS);
}

static void emit_rows(struct totals *totals, uint64_t time_ns)
{
    struct event event = {.kind = EVENT_TOTALS, .time_ns = time_ns, .totals = rows_sorted(totals->rows)};
    if (totals->setup->interval_ns) {
        event.totals.from_ns = totals->from_ns;
        event.totals.to_ns = time_ns;
    }
    totals->calls += event_tally(&event);
    if (totals->has_probes)
        outlet_emit(totals->setup->outlet, &event);
    rows_destroy(totals->rows);
    totals->rows = rows_create();
    totals->from_ns = time_ns;
}

static gboolean on_due(void *user);

static void await_interval_end(struct totals *totals, uint64_t now_ns)
{
    uint64_t interval_ns = totals->setup->interval_ns;
    if (totals->due_ns <= now_ns)
        totals->due_ns += ((now_ns - totals->due_ns) / interval_ns + 1) * interval_ns;
    totals->timer = g_timeout_add(MIN((totals->due_ns - now_ns) / NS_PER_MS + 1, G_MAXINT), on_due, totals);
}

/* While the reader is behind, the interval grows longer. */
static gboolean on_due(void *user)
{
    struct totals *totals = user;
    uint64_t now_ns = clock_now_ns();
    if (now_ns >= totals->due_ns && !totals->closed_ns && !outlet_is_behind(totals->setup->outlet)) {
        totals->busy_slots = groups_change_epoch(&totals->setup->shared->groups);
        totals->closed_ns = totals->quiet_ns = now_ns;
        take_all_hits(totals);
    }
    await_interval_end(totals, now_ns);
    return G_SOURCE_REMOVE;
}

static void begin(struct collector *collector, uint64_t time_ns)
{
    struct totals *totals = (struct totals *)collector;
    totals->due_ns = totals->from_ns = time_ns;
    if (totals->setup->interval_ns)
        await_interval_end(totals, time_ns);
}

/* Emits a closed interval once no thread adds to it any more, and the records that name its keys have been read. */
static void tick(struct collector *collector, uint64_t handled_ns)
{
    struct totals *totals = (struct totals *)collector;
    const struct group_control *control = &totals->setup->shared->groups;
    if (totals->busy_slots) {
        totals->busy_slots = groups_still_busy(control, totals->busy_slots);
        totals->quiet_ns = clock_now_ns();
    }
    if (!totals->closed_ns || totals->busy_slots || handled_ns < totals->quiet_ns + GRACE_NS)
        return;
    take_groups(totals, NULL, 1U << !control->epoch);
    key_names_renew(totals->names);
    emit_rows(totals, totals->closed_ns);
    totals->closed_ns = 0;
}

static void take(struct collector *collector, struct context *context, const struct record *record)
{
    key_names_learn(((struct totals *)collector)->names, context, record);
}

static void tell_shortfalls(const struct totals *totals)
{
    const struct collector_setup *setup = totals->setup;
    uint64_t explained = totals->ended_calls + counter_value(setup->shared, COUNTER_AMOUNT_UNAVAILABLE) +
                         counter_value(setup->shared, COUNTER_CALLS_UNTRACKED);
    tally_trouble(setup->outlet->tallies,
                  totals->has_spans ? UNENDED_SPANS
                                    : "calls without a duration: unwound, left by a tail call, or still running",
                  totals->tracked_calls - MIN(explained, totals->tracked_calls));
    if (setup->outlet->failure)
        return;
    if (totals->has_inlined_sites)
        log_note("passes through inlined copies may be too low a count of calls: a compiler unrolls and merges them");
    if (!totals->calls && !totals->tracked_calls && totals->module_without_debug_info)
        log_note("no call was counted; %s has no debug information, so calls that were inlined cannot be seen",
                 totals->module_without_debug_info);
}

static void flush(struct collector *collector, uint64_t time_ns, enum flush_reason reason)
{
    struct totals *totals = (struct totals *)collector;
    if (reason != FLUSH_RUN || totals->is_over)
        return;
    totals->is_over = true;
    g_clear_handle_id(&totals->timer, g_source_remove);
    take_all_hits(totals);
    if (totals->has_probes)
        take_groups(totals, NULL, BOTH_EPOCHS);
    emit_rows(totals, MAX(time_ns, MAX(totals->closed_ns, totals->from_ns)));
    totals->closed_ns = 0;
    tell_shortfalls(totals);
}

static void destroy(struct collector *collector)
{
    struct totals *totals = (struct totals *)collector;
    installations_unobserve(totals->setup->installations, totals);
    g_clear_handle_id(&totals->timer, g_source_remove);
    g_hash_table_unref(totals->hits_taken);
    rows_destroy(totals->rows);
    key_names_destroy(totals->names);
    g_free(totals->module_without_debug_info);
    g_free(totals);
}

struct collector *totals_create(const struct collector_setup *setup)
{
    struct totals *totals = g_new(struct totals, 1);
    *totals = (struct totals){
        .collector = {1U << RECORD_NEW_NAME, .begin = begin, .take = take, .tick = tick, .flush = flush,
                      .destroy = destroy},
        .setup = setup,
        .names = key_names_create(setup),
        .rows = rows_create(),
        .hits_taken = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    setup->shared->groups.has_intervals = setup->interval_ns > 0;
    installations_observe(setup->installations,
                          (struct installation_observer){.on_destroying = on_destroying, .user = totals});
    return &totals->collector;
}
