#include "engine/records.h"

#include "base/cursor.h"
#include "engine/calls.h"
#include "engine/jit_watch.h"
#include "engine/jobs.h"
#include "engine/probes.h"
#include "engine/processes.h"
#include "engine/sleepers.h"
#include "engine/stacks.h"
#include "engine/tallies.h"
#include "engine/uprobes.h"
#include "expr/values.h"

struct event records_event(struct engine *engine, struct context *context, const struct record *record,
                           enum event_kind kind)
{
    const char *comm = (const char *)record->thread.comm;
    return (struct event){
        .kind = kind,
        .time_ns = record->time_ns,
        .thread = {record->thread.pid, record->thread.tid, comm, context ? context->comm : comm,
                   jobs_observe(engine, context, record->cgroup)},
    };
}

size_t records_copies(const struct record *record, struct memory_piece pieces[MAX_RECORD_COPIES])
{
    size_t count = 0;
    for (struct cursor copies = cursor_over(record + 1, record->fetched_size); copies.left && !copies.failed; count++) {
        pieces[count].address = cursor_u64(&copies);
        pieces[count].size = cursor_u64(&copies);
        pieces[count].bytes = cursor_take(&copies, (pieces[count].size + 7) & ~(size_t)7);
    }
    return count;
}

const struct value *records_values(struct engine *engine, const struct record *record, struct variables variables)
{
    struct memory_piece pieces[MAX_RECORD_COPIES];
    struct memory_snapshot memory = memory_snapshot_of(pieces, records_copies(record, pieces));
    struct registers registers = {.known = REGISTERS_ALL};
    memcpy(registers.value, record->thread.registers, sizeof(registers.value));
    return values_read(variables, &(struct value_source){.registers = &registers, .memory = &memory.memory},
                       &engine->event_arena);
}

/* A record can be the first sign of a process: one that has joined a cgroup, or whose fork was lost. */
static struct context *context_of(struct engine *engine, const struct record *record)
{
    struct context *context = registry_find_process(engine->registry, record->thread.pid);
    bool runs_user_code = record->site || (record->flags & RECORD_HAS_USER_STACK);
    if (context || !runs_user_code || !engine_probes_everyone(engine))
        return context;
    return processes_adopt(engine, record->thread.pid, NULL);
}

void records_handle(struct engine *engine, const struct record *record)
{
    struct context *context = context_of(engine, record);
    if (record->kind == RECORD_TIMER) {
        struct event event = records_event(engine, context, record, EVENT_SAMPLE);
        event.weight = 1;
        event.stack = stacks_of_record(engine, context, record, 0);
        if (engine->jit)
            jit_watch_emit_sample(engine->jit, context, &event);
        else
            engine_emit(engine, &event);
    } else if (record->kind == RECORD_SWITCH_OUT || record->kind == RECORD_SWITCH_IN) {
        sleepers_handle(engine, context, record);
    } else if (record->kind == RECORD_THREAD_EXIT) {
        bool leaves_gap =
            uprobe_set_lose_thread(engine->uprobes, record->thread.pid, record->thread.tid, record->time_ns);
        tally_trouble(engine, "gaps in probing, from the exit of a thread that held the probes until snag noticed",
                      leaves_gap);
    } else {
        calls_handle(engine, context, record);
    }
    arena_reset(&engine->event_arena);
}
