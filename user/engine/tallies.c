#include "engine/tallies.h"

struct tallies {
    struct summary_event summary;
    GArray *incomplete, *troubles; /* struct tally */
    uint64_t counters_seen[COUNTER_COUNT];
};

static const struct {
    const char *what; /* NULL if "lost" says it all */
    bool is_loss;
} counter_meanings[COUNTER_COUNT] = {
    [COUNTER_RING_FULL] = {NULL, true},
    [COUNTER_NO_MEMORY] = {"events lost because the kernel had no memory for them", true},
    [COUNTER_CALLS_UNTRACKED] = {"returns lost because too many calls were open", true},
    [COUNTER_CONDITION_BAD_READ] = {.what = "expressions taken as false or 0: they read unreadable memory"},
    [COUNTER_CONDITION_DIVISION] = {.what = "expressions taken as false or 0: division by zero"},
    [COUNTER_CONDITION_UNAVAILABLE] = {.what = "expressions taken as false or 0: a value was unavailable"},
    [COUNTER_TARGETS_FULL] = {.what = "children not followed: too many processes"},
    [COUNTER_HOLDS_MISSED] = {.what = "times a thread could not be stopped, and ran on"},
    [COUNTER_JIT_ARMED_LATE] = {.what = "times new JIT code ran on before its probes were armed"},
    [COUNTER_DEBUGGER_GAPS] = {.what = "gaps in probing, in which calls were missed while a debugger was attached"},
    [COUNTER_TRAPS_COPIED] = {.what =
                                  "probed places that a target copied: counts are incomplete, as a copy has no probe"},
};

struct tallies *tallies_create(void)
{
    struct tallies *tallies = g_new0(struct tallies, 1);
    tallies->incomplete = g_array_new(FALSE, FALSE, sizeof(struct tally));
    tallies->troubles = g_array_new(FALSE, FALSE, sizeof(struct tally));
    return tallies;
}

void tallies_destroy(struct tallies *tallies)
{
    g_array_unref(tallies->incomplete);
    g_array_unref(tallies->troubles);
    g_free(tallies);
}

static void add(GArray *tallies, const char *what, uint64_t count)
{
    for (size_t i = 0; i < tallies->len; i++) {
        struct tally *tally = &g_array_index(tallies, struct tally, i);
        if (!strcmp(tally->what, what)) {
            tally->count += count;
            return;
        }
    }
    if (count)
        g_array_append_vals(tallies, &(struct tally){what, count}, 1);
}

void tally_trouble(struct engine *engine, const char *what, uint64_t count)
{
    add(engine->tallies->troubles, what, count);
}

void tally_stack(struct engine *engine, const char *reason)
{
    engine->tallies->summary.stacks++;
    if (reason)
        add(engine->tallies->incomplete, reason, 1);
}

void tally_events(struct engine *engine, uint64_t count)
{
    engine->tallies->summary.events += count;
}

/* BPF has counted the waits that it gave up, and a thread that ended did not run on. */
void tally_missed_stop(struct engine *engine, const GError *why)
{
    if (why->code != STATUS_DEADLINE_EXCEEDED && why->code != STATUS_NOT_FOUND && why->code != STATUS_CANCELLED)
        __atomic_add_fetch(&engine->shared->counters[COUNTER_HOLDS_MISSED], 1, __ATOMIC_RELAXED);
}

void tally_unread_event(struct engine *engine)
{
    engine->tallies->summary.lost++;
    tally_trouble(engine, "events lost because the output was read too slowly", 1);
}

bool tallies_have_gaps(const struct engine *engine)
{
    return __atomic_load_n(&engine->shared->counters[COUNTER_RING_FULL], __ATOMIC_RELAXED) ||
           __atomic_load_n(&engine->shared->counters[COUNTER_DEBUGGER_GAPS], __ATOMIC_RELAXED);
}

uint64_t engine_missed_stops(const struct engine *engine)
{
    return engine->shared ? __atomic_load_n(&engine->shared->counters[COUNTER_HOLDS_MISSED], __ATOMIC_RELAXED) : 0;
}

const struct summary_event *engine_summary(struct engine *engine)
{
    struct tallies *tallies = engine->tallies;
    for (int counter = 0; engine->shared && counter < COUNTER_COUNT; counter++) {
        uint64_t added =
            __atomic_load_n(&engine->shared->counters[counter], __ATOMIC_RELAXED) - tallies->counters_seen[counter];
        tallies->counters_seen[counter] += added;
        if (counter_meanings[counter].is_loss)
            tallies->summary.lost += added;
        if (counter_meanings[counter].what)
            add(tallies->troubles, counter_meanings[counter].what, added);
    }
    tallies->summary.incomplete = (const struct tally *)tallies->incomplete->data;
    tallies->summary.incomplete_count = tallies->incomplete->len;
    tallies->summary.troubles = (const struct tally *)tallies->troubles->data;
    tallies->summary.trouble_count = tallies->troubles->len;
    return &tallies->summary;
}

void tallies_reset(struct engine *engine)
{
    engine_summary(engine);
    engine->tallies->summary = (struct summary_event){0};
    g_array_set_size(engine->tallies->incomplete, 0);
    g_array_set_size(engine->tallies->troubles, 0);
}
