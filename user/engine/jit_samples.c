/*
 * Some runtimes name their code long after it has run: V8 buffers megabytes of its jitdump, and the JVM writes its
 * perf map only when asked. Their samples are unwound at once, and wait here for the names.
 */
#include "engine/jit_runtime.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/stacks.h"

#define MAX_WAIT_NS (120 * NS_PER_SECOND)

enum {
    MAX_WAITING_SAMPLES = 1 << 18,
    /* Advice is for a process that spends a real share of its time in code without a name. */
    ADVICE_MIN_SAMPLES = 10,
    ADVICE_MIN_PERCENT = 5,
};

struct waiting_sample {
    uint64_t time_ns, weight;
    pid_t tid;
    char comm[COMM_SIZE];
    const struct stack *stack;
    char cgroup[];
};

static bool is_unnamed(const struct frame *frame)
{
    return frame->kind == FRAME_JIT && g_str_equal(frame->function, "[unknown]");
}

static bool is_generated(const struct frame *frame)
{
    return frame->kind == FRAME_JIT;
}

static bool has_frame(const struct stack *stack, bool (*test)(const struct frame *))
{
    while (stack && !test(stack->frame))
        stack = stack->caller;
    return stack != NULL;
}

static void emit_and_advise(struct jit_runtime *runtime, const struct event *sample)
{
    engine_emit(runtime->watch->engine, sample);
    runtime->sample_count++;
    if (!has_frame(sample->stack, is_unnamed) || ++runtime->unnamed_count < ADVICE_MIN_SAMPLES ||
        runtime->unnamed_count * 100 < runtime->sample_count * ADVICE_MIN_PERCENT)
        return;
    if (g_hash_table_add(runtime->watch->advised, (void *)runtime->kind))
        log_note("JIT code of %d has no names; %s", runtime->context->pid, runtime->kind->advice);
}

/* With a buffered jitdump, even code that has a name may have been replaced already. */
static bool must_wait(const struct jit_runtime *runtime, const struct event *sample)
{
    if (sample->time_ns <= runtime->named_until_ns)
        return false;
    if (runtime->kind->buffers_jitdump && runtime->jitdump && !runtime->perf_map)
        return has_frame(sample->stack, is_generated);
    return runtime->kind->maps_on_request && has_frame(sample->stack, is_unnamed);
}

void jit_watch_emit_sample(struct jit_watch *watch, struct context *context, const struct event *sample)
{
    struct jit_runtime *runtime = g_hash_table_lookup(watch->runtimes, context);
    if (!runtime || !runtime->kind) {
        engine_emit(watch->engine, sample);
    } else if (watch->waiting_samples >= MAX_WAITING_SAMPLES || !must_wait(runtime, sample)) {
        emit_and_advise(runtime, sample);
    } else {
        size_t cgroup_size = strlen(sample->thread.cgroup) + 1;
        struct waiting_sample *waiting = g_malloc(sizeof *waiting + cgroup_size);
        *waiting = (struct waiting_sample){sample->time_ns, sample->weight, sample->thread.tid, "", sample->stack};
        g_strlcpy(waiting->comm, sample->thread.comm, sizeof waiting->comm);
        memcpy(waiting->cgroup, sample->thread.cgroup, cgroup_size);
        g_queue_push_tail(&runtime->samples, waiting);
        watch->waiting_samples++;
    }
}

/* A map on request tells what is there when it is written, and not since when. */
static bool find_name(const struct jit_runtime *runtime, uint64_t address, uint64_t time_ns, struct region *region)
{
    const struct region_map *generated = runtime->context->generated;
    return region_map_find(generated, address, time_ns, region) ||
           (runtime->kind->maps_on_request && region_map_find(generated, address, TIME_LATEST, region));
}

/* `is_return`: the stack's innermost frame had called another. */
static const struct stack *renamed(struct jit_runtime *runtime, const struct stack *stack, bool is_return,
                                   uint64_t time_ns)
{
    if (!stack)
        return NULL;
    const struct frame *frame = stack->frame;
    const struct stack *caller =
        renamed(runtime, stack->caller, is_return || (frame->kind != FRAME_KERNEL && !frame->inlined), time_ns);
    struct engine *engine = runtime->watch->engine;
    struct region region;
    if (frame->kind == FRAME_JIT && find_name(runtime, frame->address - is_return, time_ns, &region) &&
        !((const struct jit_object *)region.module->backing)->is_whole_elf) {
        struct unwind_frame found = {.pc = frame->address, .owner = region.module, .is_return = is_return};
        frame = engine_name_stack(engine, &found, 1, UNWIND_ROOT)->frame;
    }
    return stacks_push(engine, caller, frame);
}

void jit_samples_release(struct jit_runtime *runtime, bool all)
{
    uint64_t now_ns = clock_now_ns();
    for (struct waiting_sample *waiting; (waiting = g_queue_peek_head(&runtime->samples));) {
        if (!all && waiting->time_ns > runtime->named_until_ns && now_ns - waiting->time_ns < MAX_WAIT_NS)
            return;
        const struct context *context = runtime->context;
        struct event sample = {
            .kind = EVENT_SAMPLE,
            .time_ns = waiting->time_ns,
            .thread = {context->pid, waiting->tid, waiting->comm, context->comm, waiting->cgroup},
            .stack = renamed(runtime, waiting->stack, false, waiting->time_ns),
            .weight = waiting->weight,
        };
        emit_and_advise(runtime, &sample);
        g_free(g_queue_pop_head(&runtime->samples));
        runtime->watch->waiting_samples--;
    }
}

uint64_t jit_watch_oldest_sample(const struct jit_watch *watch)
{
    uint64_t oldest_ns = UINT64_MAX;
    GHashTableIter runtimes;
    g_hash_table_iter_init(&runtimes, watch->runtimes);
    for (void *runtime; watch->waiting_samples && g_hash_table_iter_next(&runtimes, NULL, &runtime);) {
        const struct waiting_sample *first = g_queue_peek_head(&((struct jit_runtime *)runtime)->samples);
        oldest_ns = first ? MIN(oldest_ns, first->time_ns) : oldest_ns;
    }
    return oldest_ns;
}

void jit_watch_release_samples(struct jit_watch *watch)
{
    GHashTableIter runtimes;
    g_hash_table_iter_init(&runtimes, watch->runtimes);
    for (void *runtime; g_hash_table_iter_next(&runtimes, NULL, &runtime);)
        jit_samples_release(runtime, true);
}
