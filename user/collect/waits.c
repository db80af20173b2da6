#include "collect/waits.h"

#include "base/clock.h"
#include "kernel/looks.h"
#include "kernel/map.h"
#include "proc/process_memory.h"
#include "track/jobs.h"
#include "track/targets.h"

struct wait {
    struct event sample; /* that it will become, which owns its strings; its time is that of the beginning */
    const char *shortfall;
};

struct waits {
    struct collector collector;
    const struct collector_setup *setup;
    GHashTable *by_tid; /* owns each struct wait */
    bool has_begun;
};

static void wait_destroy(void *pointer)
{
    struct wait *wait = pointer;
    g_free((char *)wait->sample.thread.comm);
    g_free((char *)wait->sample.thread.process_comm);
    g_free((char *)wait->sample.thread.cgroup);
    g_free(wait);
}

static void begin_wait(struct waits *waits, struct event sample, struct recorded_stack recorded)
{
    sample.stack = recorded.stack;
    sample.thread.comm = g_strdup(sample.thread.comm);
    sample.thread.process_comm = g_strdup(sample.thread.process_comm);
    sample.thread.cgroup = g_strdup(sample.thread.cgroup);
    struct wait wait = {sample, recorded.shortfall};
    g_hash_table_insert(waits->by_tid, GINT_TO_POINTER(sample.thread.tid), g_memdup2(&wait, sizeof wait));
}

/* Emits the wait up to `until_ns`. What is left of it then begins at that time. */
static void report(struct waits *waits, struct wait *wait, uint64_t until_ns)
{
    if (until_ns <= wait->sample.time_ns)
        return;
    wait->sample.weight = until_ns - wait->sample.time_ns;
    wait->sample.time_ns = until_ns;
    count_stack(waits->setup->outlet->tallies, (struct recorded_stack){wait->sample.stack, wait->shortfall});
    outlet_emit(waits->setup->outlet, &wait->sample);
}

static bool is_blocked(const struct thread_look *look)
{
    return look && look->is_still && look->state != 'R' && look->has_user_stack;
}

static struct recorded_stack stack_of_blocked(const struct collector_setup *setup, const struct invocation *thread,
                                              const struct thread_look *look)
{
    const struct context *context = thread->context;
    struct registers registers = look_registers(look);
    struct process_memory memory = process_memory_of(thread->tid);
    g_autofree struct unwind_frame *frames = g_new(struct unwind_frame, UNWIND_MAX_FRAMES);
    size_t count;
    enum unwind_end end = stacks_unwind(setup->stacks, context, &registers, &memory.memory, frames, NULL, &count);
    struct walked walked = {context, &registers, &memory.memory, frames, count, .is_whole = end == UNWIND_ROOT};
    auto_spots spots = stacks_find_spots(setup->stacks, walked);
    const struct stack *user = stacks_name(setup->stacks, context, frames, count, end, &spots);
    return (struct recorded_stack){stacks_of_kernel(setup->stacks, user, look_kernel_frames(look), look->kernel_depth),
                                   stacks_shortfall(end)};
}

/* Threads of one process, and where they were at one moment. */
struct sighting {
    GPtrArray *threads;  /* struct invocation */
    struct looks *looks; /* NULL if there are none, or the process has gone */
};

static void sighting_deinit(void *pointer)
{
    struct sighting *sighting = pointer;
    g_ptr_array_unref(sighting->threads);
    g_clear_pointer(&sighting->looks, looks_destroy);
}

/* With `marks`, BPF will report when they wake. It comes before the look, so that no wake-up can fall between them. */
static struct sighting sight(const struct collector_setup *setup, const struct context *context, bool marks)
{
    GPtrArray *threads = context_invocations(context);
    for (size_t i = threads->len; i-- > 0;) {
        const struct invocation *thread = threads->pdata[i];
        if (!targets_cover_thread(setup->targets, thread) ||
            (marks && !map_add(setup->maps.sleepers, &thread->tid, &context->pid)))
            g_ptr_array_remove_index_fast(threads, i);
    }
    return (struct sighting){threads, threads->len ? looks_take(setup->kernel, context->pid, 0, NULL) : NULL};
}

static void take_in(struct waits *waits, const struct sighting *sighting, uint64_t since_ns)
{
    for (size_t i = 0; sighting->looks && i < sighting->threads->len; i++) {
        const struct invocation *thread = sighting->threads->pdata[i];
        const struct context *context = thread->context;
        const struct thread_look *look = looks_find(sighting->looks, thread->tid);
        if (!is_blocked(look))
            continue;
        struct recorded_stack stack = stack_of_blocked(waits->setup, thread, look);
        const char *cgroup = jobs_observe(waits->setup->jobs, NULL, context->job ? context->job->id : 0);
        struct event sample = {.kind = EVENT_SAMPLE,
                               .time_ns = since_ns,
                               .thread = {context->pid, thread->tid, thread->comm, context->comm, cgroup}};
        begin_wait(waits, sample, stack);
    }
}

/* Reading symbols takes long, and a stack must be unwound before its thread moves on. So this unwinds them all once. */
static void load_symbols_of_blocked(struct collector *collector)
{
    const struct collector_setup *setup = ((struct waits *)collector)->setup;
    g_autoptr(GPtrArray) contexts = registry_contexts(setup->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        struct sighting sighting = sight(setup, contexts->pdata[i], false);
        for (size_t j = 0; sighting.looks && j < sighting.threads->len; j++) {
            const struct invocation *thread = sighting.threads->pdata[j];
            const struct thread_look *look = looks_find(sighting.looks, thread->tid);
            if (is_blocked(look))
                stack_of_blocked(setup, thread, look);
        }
        sighting_deinit(&sighting);
    }
}

/* Threads that are blocked already will not be seen to block. All are sighted first, so that their waits begin at once.
 */
static void take_in_blocked(struct collector *collector)
{
    struct waits *waits = (struct waits *)collector;
    g_autoptr(GPtrArray) contexts = registry_contexts(waits->setup->registry);
    g_autoptr(GArray) sightings = g_array_new(false, false, sizeof(struct sighting));
    g_array_set_clear_func(sightings, sighting_deinit);
    uint64_t since_ns = clock_now_ns();
    for (size_t i = 0; i < contexts->len; i++) {
        struct sighting sighting = sight(waits->setup, contexts->pdata[i], true);
        g_array_append_val(sightings, sighting);
    }
    for (size_t i = 0; i < sightings->len; i++)
        take_in(waits, &g_array_index(sightings, struct sighting, i), since_ns);
    waits->has_begun = true;
}

/* A process can become a target in its sleep, by being moved into a cgroup. */
static void take_in_newcomer(struct waits *waits, const struct context *context)
{
    uint64_t since_ns = clock_now_ns();
    struct sighting sighting = sight(waits->setup, context, true);
    take_in(waits, &sighting, since_ns);
    sighting_deinit(&sighting);
}

static void take(struct collector *collector, struct context *context, const struct record *record)
{
    struct waits *waits = (struct waits *)collector;
    if (record->kind == RECORD_SWITCH_OUT) {
        begin_wait(waits, event_of_record(waits->setup->jobs, context, record, EVENT_SAMPLE),
                   stacks_of_record(waits->setup->stacks, context, record, (struct stack_origin){0}));
        return;
    }
    struct wait *wait = g_hash_table_lookup(waits->by_tid, GINT_TO_POINTER(record->thread.tid));
    if (wait)
        report(waits, wait, record->time_ns);
    g_hash_table_remove(waits->by_tid, GINT_TO_POINTER(record->thread.tid));
}

static void hear(struct collector *collector, const struct announcement *news)
{
    struct waits *waits = (struct waits *)collector;
    if (news->kind == PROCESS_BEGAN && !news->parent && waits->has_begun)
        take_in_newcomer(waits, news->context);
    if (news->kind == PROCESS_THREAD_ENDED)
        g_hash_table_remove(waits->by_tid, GINT_TO_POINTER(news->tid));
    /* A process whose threads have all been seen to end has no waits, and that is the usual case. */
    if (news->kind != PROCESS_PROGRAM_ENDING || (news->context && !g_hash_table_size(news->context->invocations)))
        return;
    GHashTableIter all;
    g_hash_table_iter_init(&all, waits->by_tid);
    for (void *wait; g_hash_table_iter_next(&all, NULL, &wait);) {
        if (((struct wait *)wait)->sample.thread.pid == news->pid) {
            report(waits, wait, news->time_ns);
            g_hash_table_iter_remove(&all);
        }
    }
}

static void flush(struct collector *collector, uint64_t time_ns, enum flush_reason reason)
{
    struct waits *waits = (struct waits *)collector;
    g_autoptr(GList) all = g_hash_table_get_values(waits->by_tid);
    for (GList *link = all; link; link = link->next)
        report(waits, link->data, time_ns);
    if (reason == FLUSH_RUN)
        g_hash_table_remove_all(waits->by_tid);
}

static void carry_over(struct collector *collector)
{
    struct waits *waits = (struct waits *)collector;
    g_autoptr(GList) all = g_hash_table_get_values(waits->by_tid);
    for (GList *link = all; link; link = link->next) {
        struct wait *wait = link->data;
        wait->sample.stack = stacks_carry_over(waits->setup->stacks, wait->sample.stack);
    }
}

static void destroy(struct collector *collector)
{
    g_hash_table_unref(((struct waits *)collector)->by_tid);
    g_free(collector);
}

struct collector *waits_create(const struct collector_setup *setup)
{
    struct waits *waits = g_new(struct waits, 1);
    *waits = (struct waits){
        .collector = {.record_kinds = 1U << RECORD_SWITCH_OUT | 1U << RECORD_SWITCH_IN,
                      .take = take,
                      .hear = hear,
                      .flush = flush,
                      .carry_over = carry_over,
                      .prepare_off_cpu = load_symbols_of_blocked,
                      .begin_off_cpu = take_in_blocked,
                      .destroy = destroy},
        .setup = setup,
        .by_tid = g_hash_table_new_full(NULL, NULL, NULL, wait_destroy),
    };
    return &waits->collector;
}
