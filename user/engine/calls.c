#include "engine/calls.h"

#include <bpf/bpf.h>

#include "base/clock.h"
#include "engine/probes.h"
#include "engine/records.h"
#include "engine/stacks.h"
#include "engine/tallies.h"

struct open_call {
    struct call_key key; /* first, so that a key finds the call */
    GList link;          /* in its thread's queue */
    uint64_t id;
    unsigned depth;
    struct record record; /* last: what it fetched follows */
};

struct calls {
    GHashTable *open;    /* a set of struct open_call */
    GHashTable *threads; /* tid -> a GQueue of the open calls that it made, oldest first */
    uint64_t last_id;
};

static guint hash_key(const void *pointer)
{
    const struct call_key *key = pointer;
    return (key->frame + key->goroutine * 31 + ((uint64_t)key->function << 32)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static gboolean keys_equal(const void *a, const void *b)
{
    return !memcmp(a, b, sizeof(struct call_key));
}

struct calls *calls_create(void)
{
    struct calls *calls = g_new0(struct calls, 1);
    calls->open = g_hash_table_new_full(hash_key, keys_equal, g_free, NULL);
    calls->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return calls;
}

void calls_destroy(struct calls *calls)
{
    g_hash_table_unref(calls->open);
    g_hash_table_unref(calls->threads);
    g_free(calls);
}

static GQueue *calls_of_thread(struct calls *calls, pid_t tid)
{
    GQueue *queue = g_hash_table_lookup(calls->threads, GINT_TO_POINTER(tid));
    if (!queue)
        g_hash_table_insert(calls->threads, GINT_TO_POINTER(tid), queue = g_new0(GQueue, 1));
    return queue;
}

static void forget(struct calls *calls, struct open_call *call)
{
    pid_t tid = call->record.thread.tid;
    GQueue *queue = calls_of_thread(calls, tid);
    g_queue_unlink(queue, &call->link);
    if (!queue->length)
        g_hash_table_remove(calls->threads, GINT_TO_POINTER(tid));
    g_hash_table_remove(calls->open, call);
}

/* The event for a call, or the part of its return that repeats it. False if its probe has been removed. */
static bool describe(struct engine *engine, const struct record *entry, struct event *event)
{
    struct placement *placement;
    const struct site *site = site_table_find(engine->sites, entry->site, &placement);
    if (!site)
        return false;
    event->call.module = placement->module_name;
    event->call.function = site->function->name;
    event->call.arguments = records_values(engine, entry, site->variables);
    event->call.argument_count = site->variables.count;
    return true;
}

static void emit_entry(struct engine *engine, struct context *context, const struct probe *probe,
                       const struct record *record, const struct open_call *call, const struct stack *stack)
{
    bool is_sample = probe->breakpoint.action == BREAKPOINT_SAMPLE;
    struct event event = records_event(engine, context, record, is_sample ? EVENT_SAMPLE : EVENT_CALL);
    event.stack = stack;
    if (is_sample && (int64_t)record->amount < 0) {
        tally_trouble(engine, "negative weights taken as 0", 1);
    } else if (is_sample) {
        event.weight = record->amount;
    } else {
        describe(engine, record, &event);
        event.call.call_id = call ? call->id : 0;
        event.call.depth = call ? call->depth : 0;
    }
    engine_emit(engine, &event);
}

/* Ends a call whose return has not come and never will. */
static void abandon(struct engine *engine, struct context *context, struct open_call *call, enum return_kind how,
                    uint64_t time_ns)
{
    struct event event = records_event(engine, context, &call->record, EVENT_RETURN);
    event.time_ns = time_ns;
    event.call = (struct call_event){.depth = call->depth, .call_id = call->id, .how = how};
    /* After a loss, it may just as well have returned unseen. */
    if (tallies_have_gaps(engine))
        tally_trouble(engine, "calls whose end is not known, because events were lost", 1);
    else if (describe(engine, &call->record, &event))
        engine_emit(engine, &event);
    forget(engine->calls, call);
}

static unsigned depth_under(const GQueue *queue, const struct call_key *key)
{
    for (const GList *link = queue->tail; link; link = link->prev) {
        const struct open_call *outer = link->data;
        if (outer->key.goroutine == key->goroutine && outer->key.frame >= key->frame)
            return outer->depth + 1;
    }
    return 0;
}

static struct open_call *open_call(struct engine *engine, struct context *context, const struct record *record,
                                   const struct call_key *key)
{
    struct calls *calls = engine->calls;
    struct open_call *earlier = g_hash_table_lookup(calls->open, key);
    if (earlier)
        abandon(engine, context, earlier, record->flags & RECORD_AFTER_TAIL_CALL ? RETURN_TAIL_CALL : RETURN_UNWOUND,
                record->time_ns);
    GQueue *queue = calls_of_thread(calls, record->thread.tid);
    struct open_call *call = g_malloc(sizeof(*call) + record->fetched_size);
    *call =
        (struct open_call){.key = *key, .link.data = call, .id = ++calls->last_id, .depth = depth_under(queue, key)};
    memcpy((char *)call + offsetof(struct open_call, record), record, sizeof(*record) + record->fetched_size);
    g_queue_push_tail_link(queue, &call->link);
    g_hash_table_add(calls->open, call);
    return call;
}

/* Go keeps its thread pointer in the heap, among the goroutines' stacks, which can then pass for the thread's own. */
static bool share_stack(const struct open_call *a, const struct open_call *b)
{
    if (a->key.goroutine || b->key.goroutine)
        return a->key.goroutine == b->key.goroutine;
    return a->record.flags & b->record.flags & RECORD_ON_THREAD_STACK;
}

/* Later calls that lie deeper on the same stack are gone. One on another stack may be a suspended coroutine. */
static void abandon_inner_calls(struct engine *engine, struct context *context, const struct open_call *outer,
                                uint64_t time_ns)
{
    GList *link = calls_of_thread(engine->calls, outer->record.thread.tid)->tail;
    while (link != &outer->link) {
        struct open_call *inner = link->data;
        link = link->prev;
        if (share_stack(inner, outer) && inner->key.frame < outer->key.frame)
            abandon(engine, context, inner, RETURN_UNWOUND, time_ns);
    }
}

static void handle_exit(struct engine *engine, struct context *context, const struct placement *placement,
                        const struct site *site, const struct record *record, struct open_call *call)
{
    const struct probe *probe = placement->probe;
    struct event event = records_event(engine, context, record, EVENT_RETURN);
    uint64_t returned_from = call && (site->flags & SITE_AFTER_RETURN) ? call->record.thread.registers[REGISTER_PC] : 0;
    event.stack = stack_from_function(stacks_of_record(engine, context, record, returned_from), site->function->name);
    event.call = (struct call_event){.module = placement->module_name, .function = site->function->name};
    if (call) {
        abandon_inner_calls(engine, context, call, record->time_ns);
        if (probe_defers_calls(probe))
            emit_entry(engine, context, probe, &call->record, call, event.stack);
        describe(engine, &call->record, &event);
        event.call.depth = call->depth;
        event.call.call_id = call->id;
    }
    event.call.how = record->kind == RECORD_RETURN ? RETURN_RETURNED : RETURN_TAIL_CALL;
    if (record->kind == RECORD_RETURN) {
        event.call.duration_ns = record->amount;
        event.call.result = site->variables.count ? records_values(engine, record, site->variables) : NULL;
    }
    if (probe->breakpoint.action == BREAKPOINT_LOG)
        engine_emit(engine, &event);
    if (call)
        forget(engine->calls, call);
}

void calls_handle(struct engine *engine, struct context *context, const struct record *record)
{
    struct placement *placement;
    const struct site *site = site_table_find(engine->sites, record->site, &placement);
    if (!site)
        return;
    struct call_key key = {record->frame, record->goroutine, record->thread.pid,
                           placement->first_site + site->function->index};
    if (record->kind != RECORD_CALL) {
        handle_exit(engine, context, placement, site, record, g_hash_table_lookup(engine->calls->open, &key));
        return;
    }
    const struct open_call *call = record->frame ? open_call(engine, context, record, &key) : NULL;
    placement->probe->breakpoint.hit_count++;
    if (!probe_defers_calls(placement->probe))
        emit_entry(engine, context, placement->probe, record, call,
                   stack_from_function(stacks_of_record(engine, context, record, 0), site->function->name));
}

static int newest_first(const void *a, const void *b)
{
    const struct open_call *first = a, *second = b;
    return (first->id < second->id) - (first->id > second->id);
}

void calls_end_context(struct engine *engine, struct context *context, bool has_ended)
{
    g_autoptr(GList) all = g_list_sort(g_hash_table_get_keys(engine->calls->open), newest_first);
    for (GList *link = all; link; link = link->next) {
        struct open_call *call = link->data;
        if (call->key.pid != (uint32_t)context->pid)
            continue;
        /* The kernel's table would otherwise fill with the calls in which processes have exited. */
        bpf_map_delete_elem(programs_map_fd(engine->programs, "open_calls"), &call->key);
        if (has_ended) {
            abandon(engine, context, call, RETURN_UNWOUND, engine->applied_ns);
        } else {
            tally_trouble(engine, "calls that had not returned by the end", 1);
            forget(engine->calls, call);
        }
    }
}
