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

static void take_in(struct waits *waits, const struct invocation *thread, const struct thread_look *look,
                    uint64_t since_ns)
{
    const struct context *context = thread->context;
    const struct collector_setup *setup = waits->setup;
    struct registers registers = look_registers(look);
    struct process_memory memory = process_memory_of(thread->tid);
    g_autofree struct unwind_frame *frames = g_new(struct unwind_frame, UNWIND_MAX_FRAMES);
    size_t count;
    enum unwind_end end = stacks_unwind(setup->stacks, context, &registers, &memory.memory, frames, NULL, &count);
    struct walked walked = {context, &registers, &memory.memory, frames, count, .is_whole = end == UNWIND_ROOT};
    auto_spots spots = stacks_find_spots(setup->stacks, walked);
    const struct stack *user = stacks_name(setup->stacks, context, frames, count, end, &spots);
    const char *cgroup = jobs_observe(setup->jobs, NULL, context->job ? context->job->id : 0);
    struct event sample = {.kind = EVENT_SAMPLE,
                           .time_ns = since_ns,
                           .thread = {context->pid, thread->tid, thread->comm, context->comm, cgroup}};
    begin_wait(
        waits, sample,
        (struct recorded_stack){stacks_of_kernel(setup->stacks, user, look_kernel_frames(look), look->kernel_depth),
                                stacks_shortfall(end)});
}

static void take_in_process(struct waits *waits, const struct context *context)
{
    const struct collector_setup *setup = waits->setup;
    g_autoptr(GPtrArray) threads = context_invocations(context);
    /* Marked first, so that a wake-up cannot come unseen between the look and the mark. */
    uint64_t since_ns = clock_now_ns();
    for (size_t i = threads->len; i-- > 0;) {
        const struct invocation *thread = threads->pdata[i];
        if (!targets_cover_thread(setup->targets, thread) ||
            !map_add(setup->maps.sleepers, &thread->tid, &context->pid))
            g_ptr_array_remove_index_fast(threads, i);
    }
    auto_ptr(looks) looks = threads->len ? looks_take(setup->kernel, context->pid, 0, NULL) : NULL;
    for (size_t i = 0; looks && i < threads->len; i++) {
        const struct invocation *thread = threads->pdata[i];
        const struct thread_look *look = looks_find(looks, thread->tid);
        if (look && look->is_still && look->state != 'R' && look->has_user_stack)
            take_in(waits, thread, look, since_ns);
    }
}

/* Threads that are blocked already will not be seen to block. */
static void take_in_blocked(struct collector *collector)
{
    struct waits *waits = (struct waits *)collector;
    g_autoptr(GPtrArray) contexts = registry_contexts(waits->setup->registry);
    for (size_t i = 0; i < contexts->len; i++)
        take_in_process(waits, contexts->pdata[i]);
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
                      .begin_off_cpu = take_in_blocked,
                      .destroy = destroy},
        .setup = setup,
        .by_tid = g_hash_table_new_full(NULL, NULL, NULL, wait_destroy),
    };
    return &waits->collector;
}
