#include "engine/sleepers.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "engine/jobs.h"
#include "engine/records.h"
#include "engine/stacks.h"
#include "engine/tallies.h"
#include "engine/targets.h"
#include "proc/proc.h"
#include "proc/process_memory.h"

struct sleepers {
    GHashTable *waits; /* tid -> the struct event that its wait will become, which owns its strings */
};

static void wait_destroy(void *pointer)
{
    struct event *wait = pointer;
    g_free((char *)wait->thread.comm);
    g_free((char *)wait->thread.process_comm);
    g_free((char *)wait->thread.cgroup);
    g_free(wait);
}

struct sleepers *sleepers_create(void)
{
    struct sleepers *sleepers = g_new(struct sleepers, 1);
    sleepers->waits = g_hash_table_new_full(NULL, NULL, NULL, wait_destroy);
    return sleepers;
}

void sleepers_destroy(struct sleepers *sleepers)
{
    g_hash_table_unref(sleepers->waits);
    g_free(sleepers);
}

static void begin_wait(struct engine *engine, struct event wait)
{
    wait.thread.comm = g_strdup(wait.thread.comm);
    wait.thread.process_comm = g_strdup(wait.thread.process_comm);
    wait.thread.cgroup = g_strdup(wait.thread.cgroup);
    g_hash_table_insert(engine->sleepers->waits, GINT_TO_POINTER(wait.thread.tid), g_memdup2(&wait, sizeof(wait)));
}

static void report_wait(struct engine *engine, struct event *wait, uint64_t until_ns)
{
    if (until_ns <= wait->time_ns)
        return;
    wait->weight = until_ns - wait->time_ns;
    wait->time_ns = until_ns;
    engine_emit(engine, wait);
}

/* For a blocked thread, /proc/TID/syscall ends in its stack pointer and its pc. Nothing has to stop for that. */
static bool read_blocked_registers(pid_t tid, struct registers *registers)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/syscall", tid);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return false;
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    unsigned count = g_strv_length(words);
    if (count < 3)
        return false;
    *registers = (struct registers){.known = REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_PC)};
    registers->value[REGISTER_SP] = g_ascii_strtoull(words[count - 2], NULL, 16);
    registers->value[REGISTER_PC] = g_ascii_strtoull(words[count - 1], NULL, 16);
    return true;
}

static void take_in(void *tid G_GNUC_UNUSED, void *value, void *user)
{
    const struct invocation *thread = value;
    struct context *context = thread->context;
    struct engine *engine = user;
    int map = programs_map_fd(engine->programs, "sleepers");
    struct registers registers;
    /* Marked first, so that a wake-up cannot come unseen between the look and the mark. */
    uint64_t since_ns = clock_now_ns();
    if (!targets_cover_thread(engine, thread) || bpf_map_update_elem(map, &thread->tid, &context->pid, BPF_NOEXIST) ||
        !read_blocked_registers(thread->tid, &registers))
        return;
    struct process_memory memory = process_memory_of(thread->tid);
    g_autofree struct unwind_frame *frames = g_new(struct unwind_frame, UNWIND_MAX_FRAMES);
    size_t count;
    enum unwind_end end = engine_unwind(engine, context, &registers, &memory.memory, frames, NULL, &count);
    tally_stack(engine, stacks_shortfall(end));
    const char *cgroup = jobs_observe(engine, NULL, context->job ? context->job->id : 0);
    begin_wait(engine, (struct event){.kind = EVENT_SAMPLE,
                                      .time_ns = since_ns,
                                      .thread = {context->pid, thread->tid, thread->comm, context->comm, cgroup},
                                      .stack = engine_name_stack(engine, frames, count, end)});
}

void sleepers_begin(struct engine *engine)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++)
        g_hash_table_foreach(((struct context *)contexts->pdata[i])->invocations, take_in, engine);
}

void sleepers_handle(struct engine *engine, struct context *context, const struct record *record)
{
    if (record->kind == RECORD_SWITCH_OUT) {
        struct event wait = records_event(engine, context, record, EVENT_SAMPLE);
        wait.stack = stacks_of_record(engine, context, record, 0);
        begin_wait(engine, wait);
        return;
    }
    struct event *wait = g_hash_table_lookup(engine->sleepers->waits, GINT_TO_POINTER(record->thread.tid));
    if (wait)
        report_wait(engine, wait, record->time_ns);
    sleepers_forget(engine, record->thread.tid);
}

void sleepers_forget(struct engine *engine, pid_t tid)
{
    g_hash_table_remove(engine->sleepers->waits, GINT_TO_POINTER(tid));
}

void sleepers_carry_over(struct engine *engine)
{
    g_autoptr(GList) waits = g_hash_table_get_values(engine->sleepers->waits);
    for (GList *link = waits; link; link = link->next) {
        struct event *wait = link->data;
        wait->stack = stacks_carry_over(engine, wait->stack);
    }
}

void sleepers_report(struct engine *engine, uint64_t time_ns)
{
    g_autoptr(GList) waits = g_hash_table_get_values(engine->sleepers->waits);
    for (GList *link = waits; link; link = link->next)
        report_wait(engine, link->data, time_ns);
}
