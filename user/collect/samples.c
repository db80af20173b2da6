#include "collect/samples.h"

#include "base/clock.h"
#include "base/log.h"
#include "jit/object.h"

/* V8 buffers megabytes of its jitdump, and the JVM writes its perf map only when asked. */
#define MAX_WAIT_NS (120 * NS_PER_SECOND)

/* Reading the symbols of a runtime takes so long that a short program would end meanwhile, and take its names along. */
#define YOUTH_NS (2 * NS_PER_SECOND)

enum {
    MAX_WAITING_SAMPLES = 1 << 18,
    /* Advice is for a process that spends a real share of its time in code without a name. */
    ADVICE_MIN_SAMPLES = 10,
    ADVICE_MIN_PERCENT = 5,
    /* Any virtual machine misses a tick now and then. */
    BORROWED_MIN_PERCENT = 5,
};

struct waiting_sample {
    uint64_t time_ns, weight;
    pid_t tid;
    char comm[COMM_SIZE];
    const struct stack *stack;
    char cgroup[];
};

/* A process whose runtime may name its code late, or not at all. */
struct sampled {
    const struct context *context;
    struct naming naming; /* as last heard */
    GQueue waiting;       /* struct waiting_sample, oldest first */
    uint64_t sample_count, unnamed_count;
    uint64_t first_ns;
};

struct samples {
    struct collector collector;
    const struct collector_setup *setup;
    GHashTable *processes; /* struct context -> struct sampled, which it owns */
    GHashTable *advice;    /* the set of what has been given */
    size_t waiting_count;
    uint64_t ticks, borrowed_ticks; /* since the last flush: all, and those that had no sample of their own */
};

static bool is_unnamed(const struct frame *frame)
{
    return frame->kind == FRAME_JIT && !frame->language && g_str_equal(frame->function, "[unknown]");
}

static bool is_generated(const struct frame *frame)
{
    return frame->kind == FRAME_JIT && !frame->language;
}

static bool has_frame(const struct stack *stack, bool (*test)(const struct frame *))
{
    while (stack && !test(stack->frame))
        stack = stack->caller;
    return stack != NULL;
}

static void emit_and_advise(struct samples *samples, struct sampled *process, const struct event *sample)
{
    outlet_emit(samples->setup->outlet, sample);
    process->sample_count++;
    if (!has_frame(sample->stack, is_unnamed) || ++process->unnamed_count < ADVICE_MIN_SAMPLES ||
        process->unnamed_count * 100 < process->sample_count * ADVICE_MIN_PERCENT)
        return;
    if (process->naming.advice && g_hash_table_add(samples->advice, (void *)process->naming.advice))
        log_note("JIT code of %d has no names; %s", process->context->pid, process->naming.advice);
}

static bool is_young(const struct sampled *process, uint64_t time_ns)
{
    return process->naming.is_perishable && time_ns < process->first_ns + YOUTH_NS;
}

static bool must_wait(const struct naming *naming, const struct event *sample)
{
    if (sample->time_ns <= naming->complete_ns)
        return false;
    if (naming->is_buffered)
        return has_frame(sample->stack, is_generated);
    return (naming->comes_on_request || naming->may_come_late) && has_frame(sample->stack, is_unnamed);
}

static void hold_back(struct samples *samples, struct sampled *process, const struct event *sample)
{
    size_t cgroup_size = strlen(sample->thread.cgroup) + 1;
    struct waiting_sample *waiting = g_malloc(sizeof *waiting + cgroup_size);
    *waiting = (struct waiting_sample){sample->time_ns, sample->weight, sample->thread.tid, "", sample->stack};
    g_strlcpy(waiting->comm, sample->thread.comm, sizeof waiting->comm);
    memcpy(waiting->cgroup, sample->thread.cgroup, cgroup_size);
    g_queue_push_tail(&process->waiting, waiting);
    samples->waiting_count++;
}

/* NULL for a process whose names never lag. */
static struct sampled *sampled_of(struct samples *samples, const struct context *context)
{
    struct naming naming;
    if (!context || !runtimes_find_naming(samples->setup->runtimes, context, &naming))
        return NULL;
    struct sampled *process = g_hash_table_lookup(samples->processes, context);
    if (!process)
        g_hash_table_insert(samples->processes, (void *)context, process = g_new0(struct sampled, 1));
    process->context = context;
    process->naming = naming;
    return process;
}

/* A sample for several ticks is repeated, since perf's formats and snag's own JSON give each the same weight. */
static void take(struct collector *collector, struct context *context, const struct record *record)
{
    struct samples *samples = (struct samples *)collector;
    const struct collector_setup *setup = samples->setup;
    struct event sample = event_of_record(setup->jobs, context, record, EVENT_SAMPLE);
    sample.weight = setup->shared->takes_preemptions ? setup->shared->timer_period_ns : 1;
    struct sampled *process = sampled_of(samples, context);
    if (process && !process->sample_count && !process->waiting.length)
        process->first_ns = record->time_ns;
    struct stack_origin origin = {.is_hurried = process && is_young(process, record->time_ns) &&
                                                samples->waiting_count + record->ticks < MAX_WAITING_SAMPLES};
    struct recorded_stack recorded = stacks_of_record(setup->stacks, context, record, origin);
    uint64_t ticks = MAX(record->ticks, 1);
    samples->ticks += ticks;
    samples->borrowed_ticks += ticks - 1;
    while (ticks--) {
        sample.stack = count_stack(setup->outlet->tallies, recorded);
        if (!process)
            outlet_emit(setup->outlet, &sample);
        else if (origin.is_hurried ||
                 (samples->waiting_count < MAX_WAITING_SAMPLES && must_wait(&process->naming, &sample)))
            hold_back(samples, process, &sample);
        else
            emit_and_advise(samples, process, &sample);
    }
}

static bool find_name(const struct sampled *process, uint64_t address, uint64_t time_ns, struct region *region)
{
    const struct region_map *generated = process->context->generated;
    return region_map_find(generated, address, time_ns, region) ||
           (process->naming.comes_on_request && region_map_find(generated, address, TIME_LATEST, region));
}

/* The module of generated code that its runtime has described since the sample was taken. */
static struct module *find_late_module(const struct late_naming *late, const struct frame *frame, bool is_return)
{
    struct region region;
    if (!is_generated(frame) || !find_name(late->user, frame->address - is_return, late->time_ns, &region))
        return NULL;
    const struct jit_object *object = region.module->backing;
    return object->is_whole_elf ? NULL : region.module;
}

/* Emits those that can be named now, or all. */
static void release(struct samples *samples, struct sampled *process, bool all)
{
    const struct context *context = process->context;
    runtimes_find_naming(samples->setup->runtimes, context, &process->naming);
    uint64_t now_ns = clock_now_ns();
    for (struct waiting_sample *waiting; (waiting = g_queue_peek_head(&process->waiting));) {
        bool lacks_names =
            must_wait(&process->naming, &(struct event){.time_ns = waiting->time_ns, .stack = waiting->stack});
        if (!all && (is_young(process, now_ns) || (lacks_names && now_ns - waiting->time_ns < MAX_WAIT_NS)))
            return;
        struct late_naming late = {context, waiting->time_ns, find_late_module, process};
        struct event sample = {
            .kind = EVENT_SAMPLE,
            .time_ns = waiting->time_ns,
            .thread = {context->pid, waiting->tid, waiting->comm, context->comm, waiting->cgroup},
            .stack = stacks_name_late(samples->setup->stacks, waiting->stack, &late),
            .weight = waiting->weight,
        };
        emit_and_advise(samples, process, &sample);
        g_free(g_queue_pop_head(&process->waiting));
        samples->waiting_count--;
    }
}

/* A new list of struct sampled, which is empty if no sample waits. */
static GList *list_waiting(const struct samples *samples)
{
    return samples->waiting_count ? g_hash_table_get_values(samples->processes) : NULL;
}

static void release_each(struct samples *samples, bool all)
{
    g_autoptr(GList) processes = list_waiting(samples);
    for (GList *link = processes; link; link = link->next)
        release(samples, link->data, all);
}

static void tick(struct collector *collector, uint64_t handled_ns G_GNUC_UNUSED)
{
    release_each((struct samples *)collector, false);
}

/* Samples go on waiting for their names at an interval's end: oldest_held() keeps that interval open for them. */
static void flush(struct collector *collector, uint64_t time_ns G_GNUC_UNUSED, enum flush_reason reason)
{
    struct samples *samples = (struct samples *)collector;
    release_each(samples, reason != FLUSH_INTERVAL);
    if (samples->borrowed_ticks * 100 > samples->ticks * BORROWED_MIN_PERCENT)
        tally_trouble(samples->setup->outlet->tallies,
                      "ticks throttled or skipped, which repeat their thread's next sample", samples->borrowed_ticks);
    samples->ticks = samples->borrowed_ticks = 0;
}

static void hear(struct collector *collector, const struct announcement *news)
{
    struct samples *samples = (struct samples *)collector;
    struct sampled *process =
        news->kind == PROCESS_PROGRAM_ENDING ? g_hash_table_lookup(samples->processes, news->context) : NULL;
    if (!process)
        return;
    if (process->waiting.length)
        runtimes_read_remains(samples->setup->runtimes, news->context);
    release(samples, process, true);
    g_hash_table_remove(samples->processes, news->context);
}

static uint64_t oldest_held(const struct collector *collector)
{
    uint64_t oldest_ns = UINT64_MAX;
    g_autoptr(GList) processes = list_waiting((const struct samples *)collector);
    for (GList *link = processes; link; link = link->next) {
        const struct waiting_sample *first = g_queue_peek_head(&((struct sampled *)link->data)->waiting);
        oldest_ns = first ? MIN(oldest_ns, first->time_ns) : oldest_ns;
    }
    return oldest_ns;
}

static void carry_sample_over(void *sample, void *stacks)
{
    struct waiting_sample *waiting = sample;
    waiting->stack = stacks_carry_over(stacks, waiting->stack);
}

static void carry_over(struct collector *collector)
{
    struct samples *samples = (struct samples *)collector;
    g_autoptr(GList) processes = list_waiting(samples);
    for (GList *link = processes; link; link = link->next)
        g_queue_foreach(&((struct sampled *)link->data)->waiting, carry_sample_over, samples->setup->stacks);
}

static void sampled_destroy(void *process)
{
    g_queue_clear_full(&((struct sampled *)process)->waiting, g_free);
    g_free(process);
}

static void destroy(struct collector *collector)
{
    struct samples *samples = (struct samples *)collector;
    g_hash_table_unref(samples->processes);
    g_hash_table_unref(samples->advice);
    g_free(samples);
}

struct collector *samples_create(const struct collector_setup *setup)
{
    struct samples *samples = g_new(struct samples, 1);
    *samples = (struct samples){
        .collector = {.record_kinds = 1U << RECORD_TIMER,
                      .take = take,
                      .hear = hear,
                      .tick = tick,
                      .flush = flush,
                      .oldest_held = oldest_held,
                      .carry_over = carry_over,
                      .destroy = destroy},
        .setup = setup,
        .processes = g_hash_table_new_full(NULL, NULL, NULL, sampled_destroy),
        .advice = g_hash_table_new(NULL, NULL),
    };
    return &samples->collector;
}
