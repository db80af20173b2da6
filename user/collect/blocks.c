#include "collect/blocks.h"

#include "base/clock.h"
#include "kernel/counters.h"
#include "kernel/map.h"
#include "track/jobs.h"

enum {
    LEAST_BEFORE_SWEEP = 1 << 16,
};

/* Where and by whom a block was allocated. BPF's table says whether it is still in use. */
struct origin {
    struct block_key key; /* first, so that a key finds it */
    uint64_t time_ns;
    struct recorded_stack recorded;
    pid_t tid;
    const char *comm; /* one of the collector's names */
};

struct blocks {
    struct collector collector;
    const struct collector_setup *setup;
    GHashTable *origins; /* a set, which owns them */
    GArray *unnamed;     /* struct block_key: of those whose stacks may have frames that were put off */
    GStringChunk *names;
    size_t next_sweep;
    uint64_t gap_count, gap_noticed_ns, last_tick_ns;
    bool is_over;
};

struct harvest {
    struct blocks *blocks;
    const struct context *only; /* or NULL */
    uint64_t time_ns;
    bool empties;
};

static guint hash_key(const void *pointer)
{
    const struct block_key *key = pointer;
    return (key->address + (key->pid << 48)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static gboolean keys_equal(const void *a, const void *b)
{
    return !memcmp(a, b, sizeof(struct block_key));
}

static bool is_in_use(const struct blocks *blocks, const struct block_key *key, uint64_t time_ns)
{
    struct block block;
    return map_get(blocks->setup->maps.blocks, key, &block) && block.time_ns == time_ns;
}

static gboolean is_freed(void *origin, void *unused G_GNUC_UNUSED, void *blocks)
{
    return !is_in_use(blocks, origin, ((struct origin *)origin)->time_ns);
}

static void name_origins(struct blocks *blocks)
{
    const struct collector_setup *setup = blocks->setup;
    for (size_t i = 0; i < blocks->unnamed->len; i++) {
        const struct block_key *key = &g_array_index(blocks->unnamed, struct block_key, i);
        struct origin *origin = g_hash_table_lookup(blocks->origins, key);
        const struct context *context = registry_find_process(setup->registry, (pid_t)key->pid);
        if (!origin || !context || !is_in_use(blocks, key, origin->time_ns))
            continue;
        struct late_naming late = {.context = context, .time_ns = origin->time_ns};
        origin->recorded.stack = stacks_name_late(setup->stacks, origin->recorded.stack, &late);
    }
    g_array_set_size(blocks->unnamed, 0);
}

/*
 * Most blocks are freed before their records are read, and cost no unwinding. Names are put off, since reading
 * DWARF takes long, and a thread that waited for a landing meanwhile would time out.
 */
static void take(struct collector *collector, struct context *context, const struct record *record)
{
    struct blocks *blocks = (struct blocks *)collector;
    struct block_key key = {record->frame, record->thread.pid};
    if (!is_in_use(blocks, &key, record->time_ns))
        return;
    struct event event = event_of_record(blocks->setup->jobs, context, record, EVENT_SAMPLE);
    struct installation *installation;
    const struct site *site = installations_find_site(blocks->setup->installations, record->site, &installation);
    struct stack_origin from = {.returned_from = site && site->role == SITE_LANDING ? record->return_address : 0,
                                .is_hurried = true};
    struct origin origin = {key, record->time_ns, stacks_of_record(blocks->setup->stacks, context, record, from),
                            event.thread.tid, g_string_chunk_insert_const(blocks->names, event.thread.comm)};
    g_hash_table_add(blocks->origins, g_memdup2(&origin, sizeof origin));
    if (g_array_append_val(blocks->unnamed, key)->len >= LEAST_BEFORE_SWEEP)
        name_origins(blocks);
    if (g_hash_table_size(blocks->origins) < blocks->next_sweep)
        return;
    g_hash_table_foreach_remove(blocks->origins, is_freed, blocks);
    blocks->next_sweep = MAX(2 * g_hash_table_size(blocks->origins), LEAST_BEFORE_SWEEP);
}

static bool report(void *user, const void *key_bytes, const void *block_bytes)
{
    const struct harvest *harvest = user;
    const struct collector_setup *setup = harvest->blocks->setup;
    const struct block_key *key = key_bytes;
    const struct block *block = block_bytes;
    const struct context *context = registry_find_process(setup->registry, (pid_t)key->pid);
    if (!context || (harvest->only && context != harvest->only) || block->time_ns > harvest->time_ns)
        return false;
    if (block->time_ns < setup->shared->gap_ended_ns || setup->shared->gap_ended_ns < harvest->blocks->gap_noticed_ns) {
        tally_trouble(setup->outlet->tallies, "blocks left out, which may have been freed in a gap in probing", 1);
        return true;
    }
    const struct origin *origin = g_hash_table_lookup(harvest->blocks->origins, key);
    struct origin unknown = {.recorded = {stacks_name(setup->stacks, NULL, NULL, 0, UNWIND_NO_RULE, NULL),
                                          "lost, since allocations came too quickly for --buffer"},
                             context->pid,
                             context->comm};
    if (!origin || origin->time_ns != block->time_ns)
        origin = &unknown;
    struct event sample = {
        .kind = EVENT_SAMPLE,
        .time_ns = harvest->time_ns,
        .thread = {context->pid, origin->tid, origin->comm, context->comm,
                   jobs_observe(setup->jobs, NULL, context->job ? context->job->id : 0)},
        .stack = count_stack(setup->outlet->tallies, origin->recorded),
        .weight = block->weight,
    };
    outlet_emit(setup->outlet, &sample);
    if (harvest->empties)
        g_hash_table_remove(harvest->blocks->origins, key);
    return harvest->empties;
}

/* Notices a new gap in probing, as for another debugger. It began after the last tick, and may not have ended yet. */
static void tick(struct collector *collector, uint64_t handled_ns)
{
    struct blocks *blocks = (struct blocks *)collector;
    uint64_t count = counter_value(blocks->setup->shared, COUNTER_DEBUGGER_GAPS);
    if (count != blocks->gap_count)
        blocks->gap_noticed_ns = blocks->last_tick_ns;
    blocks->gap_count = count;
    blocks->last_tick_ns = handled_ns;
}

static void sweep(struct harvest harvest)
{
    struct blocks *blocks = harvest.blocks;
    const struct shared_state *shared = blocks->setup->shared;
    if (!shared->heap_period || blocks->is_over)
        return;
    tick(&blocks->collector, harvest.time_ns);
    name_origins(blocks);
    map_sweep(blocks->setup->maps.blocks, report, &harvest);
}

/* What a program has not freed by its end is reported then. */
static void hear(struct collector *collector, const struct announcement *news)
{
    struct blocks *blocks = (struct blocks *)collector;
    if (news->kind == PROCESS_UNMAPPED)
        name_origins(blocks);
    else if (news->kind == PROCESS_PROGRAM_ENDING && news->context)
        sweep((struct harvest){blocks, news->context, news->time_ns ?: clock_now_ns(), true});
}

/* Each interval has all that is in use at its end. */
static void flush(struct collector *collector, uint64_t time_ns, enum flush_reason reason)
{
    struct blocks *blocks = (struct blocks *)collector;
    sweep((struct harvest){blocks, .time_ns = time_ns});
    blocks->is_over |= reason == FLUSH_RUN;
}

static void carry_over(struct collector *collector)
{
    struct blocks *blocks = (struct blocks *)collector;
    g_hash_table_foreach_remove(blocks->origins, is_freed, blocks);
    GHashTableIter all;
    g_hash_table_iter_init(&all, blocks->origins);
    for (void *each; g_hash_table_iter_next(&all, &each, NULL);) {
        struct origin *origin = each;
        origin->recorded.stack = stacks_carry_over(blocks->setup->stacks, origin->recorded.stack);
    }
}

static void destroy(struct collector *collector)
{
    struct blocks *blocks = (struct blocks *)collector;
    g_hash_table_unref(blocks->origins);
    g_array_unref(blocks->unnamed);
    g_string_chunk_free(blocks->names);
    g_free(blocks);
}

struct collector *blocks_create(const struct collector_setup *setup)
{
    struct blocks *blocks = g_new(struct blocks, 1);
    *blocks = (struct blocks){
        .collector = {1U << RECORD_BLOCK, .take = take, .hear = hear, .tick = tick, .flush = flush,
                      .carry_over = carry_over, .destroy = destroy},
        .setup = setup,
        .origins = g_hash_table_new_full(hash_key, keys_equal, g_free, NULL),
        .unnamed = g_array_new(false, false, sizeof(struct block_key)),
        .names = g_string_chunk_new(256),
        .next_sweep = LEAST_BEFORE_SWEEP,
    };
    return &blocks->collector;
}
