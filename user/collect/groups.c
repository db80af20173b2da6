#include "collect/groups.h"

#include "kernel/map.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS
};

struct reading {
    struct harvest *harvest;
    GHashTable *histograms; /* a histogram_key's group -> its struct row */
    struct group_totals *of_cpus;
    struct arena arena; /* for one key */
};

struct total groups_empty_row(const struct installation *installation, const struct plan_function *function)
{
    const struct probe *probe = installation->probe;
    const struct expr *amount = probe->request.plan.question ? probe->request.plan.question->amount : NULL;
    return (struct total){
        .module = installation->module_name,
        .function = function->name,
        .condition = probe->spec && probe->spec->condition ? expr_label(probe->spec->condition) : NULL,
        .until = probe->request.plan.question ? probe->request.plan.question->until : NULL,
        .inlined_sites = function->inlined_sites,
        .amount = amount ? expr_label(amount) : NULL,
        .is_duration = amount && expr_is_duration(amount),
        .has_errors = probe->spec && probe->spec->kind == PROBE_SYSTEM_CALL && !probe->request.plan.span &&
                      question_awaits_end(probe->request.plan.question, true),
        .is_histogram = probe->request.action == BREAKPOINT_HISTOGRAM,
    };
}

static __int128 value_of_rank(uint64_t rank, bool is_signed)
{
    uint64_t word = value_rank(rank, is_signed);
    return is_signed ? (__int128)(int64_t)word : word;
}

static struct row *add_totals(struct harvest *harvest, struct total part, const struct installation *installation,
                              const struct site *site, const struct group_totals *totals)
{
    bool is_signed = site->flags & SITE_SIGNED_AMOUNT;
    part.count = totals->count;
    part.errors = totals->errors;
    part.inlined_hits = site->is_inlined ? totals->count : 0;
    part.has_extremes = part.amount;
    part.sum = (__int128)((unsigned __int128)totals->sum_high << 64 | totals->sum_low);
    part.least = value_of_rank(~totals->least, is_signed);
    part.greatest = value_of_rank(totals->greatest, is_signed);
    if (site->flags & SITE_TRACKS_CALL)
        harvest->ended_calls += part.count;
    else
        tally_events(harvest->setup->outlet->tallies, part.count);
    if (part.is_other)
        tally_trouble(harvest->setup->outlet->tallies,
                      "calls that are in the row " OTHER_ROW_NAME ": there were too many keys", part.count);
    return rows_add(harvest->rows, &part, installation->probe->index);
}

static void add_up(struct group_totals *into, const struct group_totals *part)
{
    into->count += part->count;
    into->errors += part->errors;
    into->sum_high += part->sum_high + __builtin_add_overflow(into->sum_low, part->sum_low, &into->sum_low);
    into->greatest = MAX(into->greatest, part->greatest);
    into->least = MAX(into->least, part->least);
}

static struct group_totals take_totals(struct reading *reading, const struct keyed_group *group, uint32_t index)
{
    struct group_totals totals = group->totals;
    int map = reading->harvest->setup->maps.hot_totals;
    if (group->number >= HOT_GROUPS || !map_get(map, &index, reading->of_cpus))
        return totals;
    for (size_t cpu = 0; cpu < map_cpu_count(); cpu++)
        add_up(&totals, &reading->of_cpus[cpu]);
    if (reading->harvest->empties)
        map_put(map, &index, memset(reading->of_cpus, 0, map_cpu_count() * sizeof totals));
    return totals;
}

static bool take_group(void *user, const void *key_bytes, const void *group_bytes)
{
    struct reading *reading = user;
    struct harvest *harvest = reading->harvest;
    const struct group_key *key = key_bytes;
    const struct keyed_group *group = group_bytes;
    if (!(harvest->epochs >> key->epoch & 1) ||
        (harvest->installation && !installation_has(harvest->installation, key->site)))
        return false;
    uint32_t index = group->number * 2 + group->epoch;
    struct group_totals totals = take_totals(reading, group, index);
    struct installation *installation;
    const struct site *site = installations_find_site(harvest->setup->installations, key->site, &installation);
    struct row *row = NULL;
    if (site && (site->flags & SITE_HAS_GROUPS) && totals.count) {
        struct value parts[MAX_KEY_PARTS] = {0};
        struct total part = groups_empty_row(installation, site->function);
        part.key = parts;
        part.key_count = installation->probe->request.plan.question->keys->len;
        part.is_other = key->is_other;
        for (size_t i = 0; i < part.key_count; i++) {
            if (key->known >> i & 1)
                parts[i] = key_names_value(harvest->names, &site->key[i], key->parts[i], &reading->arena);
            parts[i].name = site->key[i].label;
        }
        row = add_totals(harvest, part, installation, site, &totals);
        arena_reset(&reading->arena);
    }
    if (!row || installation->probe->request.action == BREAKPOINT_HISTOGRAM)
        g_hash_table_insert(reading->histograms, GUINT_TO_POINTER(index), row);
    return harvest->empties;
}

/* The inverse of bucket_of() in BPF. */
static __int128 bucket_start(unsigned bucket)
{
    return bucket < STEPS ? bucket : (__int128)(STEPS + bucket % STEPS) << (bucket / STEPS - 1);
}

static bool take_cell(void *user, const void *key, const void *count)
{
    const struct reading *reading = user;
    const struct histogram_key *cell = key;
    void *row;
    if (!g_hash_table_lookup_extended(reading->histograms, GUINT_TO_POINTER(cell->group), NULL, &row))
        return false;
    __int128 low = bucket_start(cell->bucket % NEGATIVE_BUCKET),
             high = bucket_start(cell->bucket % NEGATIVE_BUCKET + 1);
    bool is_negative = cell->bucket >= NEGATIVE_BUCKET;
    if (row && *(const uint64_t *)count)
        row_add_bucket(row, (struct histogram_bucket){is_negative ? -high : low, is_negative ? -low : high,
                                                      *(const uint64_t *)count});
    return reading->harvest->empties;
}

void groups_harvest(struct harvest *harvest)
{
    g_autoptr(GHashTable) histograms = g_hash_table_new(NULL, NULL);
    g_autofree struct group_totals *of_cpus = g_new(struct group_totals, map_cpu_count());
    struct reading reading = {harvest, histograms, .of_cpus = of_cpus};
    map_sweep(harvest->setup->maps.groups, take_group, &reading);
    __u16 *shortcuts = harvest->setup->shared->groups.shortcuts;
    for (size_t i = 0; harvest->empties && i < 1 << SHORTCUT_BITS; i++)
        __atomic_store_n(&shortcuts[i], 0, __ATOMIC_RELAXED);
    if (g_hash_table_size(histograms))
        map_sweep(harvest->setup->maps.histograms, take_cell, &reading);
    arena_deinit(&reading.arena);
}

uint64_t groups_change_epoch(struct group_control *control)
{
    uint32_t next = !control->epoch;
    control->group_count[next] = control->cell_count[next] = 0;
    __atomic_store_n(&control->epoch, next, __ATOMIC_SEQ_CST);
    return groups_still_busy(control, UINT64_MAX);
}

uint64_t groups_still_busy(const struct group_control *control, uint64_t slots)
{
    for (unsigned slot = 0; slot < BUSY_SLOTS; slot++)
        slots &= ~((uint64_t)!__atomic_load_n(&control->busy[slot].count, __ATOMIC_SEQ_CST) << slot);
    return slots;
}
