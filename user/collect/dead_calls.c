#include "collect/dead_calls.h"

#include "base/clock.h"
#include "kernel/counters.h"
#include "kernel/map.h"

/* A sweep is followed by a rest of this many times its length, but a short one: the tables fill quickly. */
enum {
    REST_FACTOR = 100
};
#define LONGEST_REST_NS (50 * NS_PER_MS)

/* Spans that never end would fill the table, so the oldest make room, down to this many. */
#define KEPT_SPANS (MAX_OPEN_CALLS / 2)
#define SPAN_LOOK_NS (250 * NS_PER_MS)

struct function_range {
    uint32_t first, count;
};

struct dead_calls {
    struct collector collector;
    const struct collector_setup *setup;
    GHashTable *ended; /* pid -> when its latest program ended; later calls are another's */
    GArray *unloaded;  /* struct function_range */
    uint64_t next_sweep_ns, next_span_look_ns, untracked;
    uint64_t oldest_span_ns; /* that is kept */
};

static bool is_dead(void *user, const void *key, const void *value)
{
    const struct dead_calls *dead = user;
    const struct call_key *call = key;
    uint64_t began_ns = *(const uint64_t *)value;
    void *ended_ns;
    if (call->function == CALL_KEY_SPAN && began_ns < dead->oldest_span_ns)
        return true;
    if (g_hash_table_lookup_extended(dead->ended, GUINT_TO_POINTER(call->pid), NULL, &ended_ns) &&
        began_ns <= GPOINTER_TO_SIZE(ended_ns))
        return true;
    for (size_t i = 0; i < dead->unloaded->len; i++) {
        const struct function_range *range = &g_array_index(dead->unloaded, struct function_range, i);
        if ((call->function & ~CALL_KEY_REENTRY) - range->first < range->count)
            return true;
    }
    return false;
}

static void sweep(struct dead_calls *dead)
{
    uint64_t start_ns = clock_now_ns();
    map_sweep(dead->setup->maps.open_calls, is_dead, dead);
    map_sweep(dead->setup->maps.deferred_calls, is_dead, dead);
    g_hash_table_remove_all(dead->ended);
    g_array_set_size(dead->unloaded, 0);
    uint64_t end_ns = clock_now_ns();
    dead->next_sweep_ns = end_ns + MIN((end_ns - start_ns) * REST_FACTOR, LONGEST_REST_NS);
}

static bool list_span(void *times, const void *key, const void *value)
{
    if (((const struct call_key *)key)->function == CALL_KEY_SPAN)
        g_array_append_vals(times, value, 1);
    return false;
}

static int latest_first(const void *a, const void *b)
{
    return (*(const uint64_t *)a < *(const uint64_t *)b) - (*(const uint64_t *)a > *(const uint64_t *)b);
}

static void make_room_for_spans(struct dead_calls *dead)
{
    uint64_t untracked = counter_value(dead->setup->shared, COUNTER_CALLS_UNTRACKED);
    if (untracked == dead->untracked && clock_now_ns() < dead->next_span_look_ns)
        return;
    g_autoptr(GArray) times = g_array_new(false, false, sizeof(uint64_t));
    map_sweep(dead->setup->maps.open_calls, list_span, times);
    if (times->len > KEPT_SPANS + KEPT_SPANS / 2) {
        g_array_sort(times, latest_first);
        dead->oldest_span_ns = g_array_index(times, uint64_t, KEPT_SPANS);
        sweep(dead);
    }
    dead->untracked = untracked;
    dead->next_span_look_ns = clock_now_ns() + SPAN_LOOK_NS;
}

static void tick(struct collector *collector, uint64_t handled_ns G_GNUC_UNUSED)
{
    struct dead_calls *dead = (struct dead_calls *)collector;
    if (installations_flags_so_far(dead->setup->installations) & SITE_BEGINS_SPAN)
        make_room_for_spans(dead);
    if ((g_hash_table_size(dead->ended) || dead->unloaded->len) && clock_now_ns() >= dead->next_sweep_ns)
        sweep(dead);
}

static void hear(struct collector *collector, const struct announcement *news)
{
    struct dead_calls *dead = (struct dead_calls *)collector;
    if (news->kind == PROCESS_PROGRAM_ENDING && installations_have_tracked_calls(dead->setup->installations))
        g_hash_table_insert(dead->ended, GINT_TO_POINTER(news->pid), GSIZE_TO_POINTER(news->time_ns));
}

/* An installation's site numbers are not used again for a long while, so its calls can wait for the next sweep. */
static void on_destroying(void *user, const struct installation *installation)
{
    struct dead_calls *dead = user;
    struct function_range range = {installation->first_site, installation->plan->sites->len};
    if (installations_have_tracked_calls(dead->setup->installations))
        g_array_append_val(dead->unloaded, range);
}

static void destroy(struct collector *collector)
{
    struct dead_calls *dead = (struct dead_calls *)collector;
    installations_unobserve(dead->setup->installations, dead);
    g_hash_table_unref(dead->ended);
    g_array_unref(dead->unloaded);
    g_free(dead);
}

struct collector *dead_calls_create(const struct collector_setup *setup)
{
    struct dead_calls *dead = g_new(struct dead_calls, 1);
    *dead = (struct dead_calls){
        .collector = {.hear = hear, .tick = tick, .destroy = destroy},
        .setup = setup,
        .ended = g_hash_table_new(NULL, NULL),
        .unloaded = g_array_new(false, false, sizeof(struct function_range)),
    };
    installations_observe(setup->installations,
                          (struct installation_observer){.on_destroying = on_destroying, .user = dead});
    return &dead->collector;
}
