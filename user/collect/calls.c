#include "collect/calls.h"

#include "base/clock.h"
#include "collect/key_names.h"
#include "expr/values.h"
#include "kernel/counters.h"

struct pending_call {
    struct call_key key; /* first, so that a key finds the call */
    GList link;          /* in its thread's queue, or in that of the spans */
    uint64_t id;
    unsigned depth;
    struct record record; /* last: what it fetched follows */
};

struct calls {
    struct collector collector;
    const struct collector_setup *setup;
    struct arena arena;  /* for the values of one event */
    GHashTable *open;    /* a set of struct pending_call */
    GHashTable *threads; /* tid -> a GQueue of the open calls that it made, oldest first */
    GQueue spans;        /* oldest first */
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

static GQueue *calls_of_thread(struct calls *calls, pid_t tid)
{
    GQueue *queue = g_hash_table_lookup(calls->threads, GINT_TO_POINTER(tid));
    if (!queue)
        g_hash_table_insert(calls->threads, GINT_TO_POINTER(tid), queue = g_new0(GQueue, 1));
    return queue;
}

static bool is_span(const struct pending_call *call)
{
    return call->key.function == CALL_KEY_SPAN;
}

/* BPF gives a system call its thread's id in place of a frame address. */
static bool is_system_call(const struct record *entry)
{
    return entry->frame == entry->thread.tid && entry->function != CALL_KEY_SPAN;
}

static void forget(struct calls *calls, struct pending_call *call)
{
    pid_t tid = call->record.thread.tid;
    GQueue *queue = calls_of_thread(calls, tid);
    g_queue_unlink(is_span(call) ? &calls->spans : queue, &call->link);
    if (!queue->length)
        g_hash_table_remove(calls->threads, GINT_TO_POINTER(tid));
    g_hash_table_remove(calls->open, call);
}

/* `site` is where the record was made. */
static struct value *values_of(struct calls *calls, const struct record *record, const struct site *site,
                               struct variables variables)
{
    struct memory_piece pieces[MAX_RECORD_COPIES];
    struct memory_snapshot memory = memory_snapshot_of(pieces, record_copies(record, pieces));
    struct registers registers = record_registers(record);
    struct value_source source = {&registers, &memory.memory, .bias = registers.value[REGISTER_PC] - site->address};
    struct value *values = values_read(variables, &source, &calls->arena);
    for (size_t i = 0; i < variables.count; i++) {
        const struct type *type = variables.items[i].type;
        if (type == &type_cgroup)
            values[i] = name_of_cgroup(calls->setup, record->cgroup, &calls->arena);
        else if (type == &type_caller && values[i].kind == VALUE_POINTER)
            values[i] = name_of_caller(calls->setup, registry_find_process(calls->setup->registry, record->thread.pid),
                                       record->time_ns, values[i].bits, &calls->arena);
        values[i].name = variables.items[i].name;
    }
    return values;
}

static const struct stack *stack_at(struct calls *calls, const struct context *context, const struct record *record,
                                    const struct site *site, uint64_t returned_from)
{
    struct stack_origin origin = {returned_from, .moved_by = site->address - site->origin + site->moved_past};
    struct recorded_stack recorded = stacks_of_record(calls->setup->stacks, context, record, origin);
    return stack_from_function(count_stack(calls->setup->outlet->tallies, recorded), site->function->name);
}

/* The event for a call, or the part of its return that repeats it. False if its probe has been removed. */
static bool describe(struct calls *calls, const struct record *entry, struct event *event)
{
    struct installation *installation;
    const struct site *site = installations_find_site(calls->setup->installations, entry->site, &installation);
    if (!site)
        return false;
    event->call.module = installation->module_name;
    event->call.function = site->function->name;
    event->call.is_inlined = site->is_inlined;
    event->call.arguments = values_of(calls, entry, site, site->variables);
    event->call.argument_count = site->variables.count;
    return true;
}

static void emit_entry(struct calls *calls, struct context *context, const struct probe *probe,
                       const struct record *record, const struct pending_call *call, const struct stack *stack)
{
    bool is_sample = probe->breakpoint.action == BREAKPOINT_SAMPLE;
    struct event event = event_of_record(calls->setup->jobs, context, record, is_sample ? EVENT_SAMPLE : EVENT_CALL);
    event.stack = stack;
    if (is_sample && (int64_t)record->amount < 0) {
        tally_trouble(calls->setup->outlet->tallies, "negative weights taken as 0", 1);
    } else if (is_sample) {
        event.weight = record->amount;
    } else {
        describe(calls, record, &event);
        event.call.call_id = call ? call->id : 0;
        event.call.depth = call ? call->depth : 0;
    }
    outlet_emit(calls->setup->outlet, &event);
}

/* Ends a call whose return has not come and never will. */
static void abandon(struct calls *calls, struct context *context, struct pending_call *call, enum return_kind how,
                    uint64_t time_ns)
{
    struct event event =
        event_of_record(calls->setup->jobs, is_span(call) ? NULL : context, &call->record, EVENT_RETURN);
    event.time_ns = time_ns;
    event.call = (struct call_event){.depth = call->depth, .call_id = call->id, .how = how};
    /* After a loss, it may just as well have returned unseen. */
    if (is_span(call))
        tally_trouble(calls->setup->outlet->tallies, UNENDED_SPANS, 1);
    else if (counters_show_gaps(calls->setup->shared))
        tally_trouble(calls->setup->outlet->tallies, "calls whose end is not known, because events were lost", 1);
    else if (describe(calls, &call->record, &event))
        outlet_emit(calls->setup->outlet, &event);
    forget(calls, call);
}

static unsigned depth_under(const GQueue *queue, const struct call_key *key)
{
    for (const GList *link = queue->tail; link; link = link->prev) {
        const struct pending_call *outer = link->data;
        if (outer->key.goroutine == key->goroutine && outer->key.frame >= key->frame)
            return outer->depth + 1;
    }
    return 0;
}

/* Go keeps its thread pointer in the heap, among the goroutines' stacks, which can then pass for the thread's own. */
static bool share_stack(const struct record *a, const struct record *b)
{
    if (a->goroutine || b->goroutine)
        return a->goroutine == b->goroutine;
    return a->flags & b->flags & RECORD_ON_THREAD_STACK;
}

/* Later calls that lie deeper on the same stack are gone. One on another stack may be a suspended coroutine. */
static void abandon_inner_calls(struct calls *calls, struct context *context, const struct pending_call *outer,
                                uint64_t time_ns)
{
    GList *link = calls_of_thread(calls, outer->record.thread.tid)->tail;
    while (link != &outer->link) {
        struct pending_call *inner = link->data;
        link = link->prev;
        if (share_stack(&inner->record, &outer->record) && inner->key.frame < outer->key.frame)
            abandon(calls, context, inner, RETURN_UNWOUND, time_ns);
    }
}

/* A new call in the frame of an earlier one shows that the earlier one has ended, unless it made a tail call here. */
static void abandon_overwritten(struct calls *calls, struct context *context, const struct record *record)
{
    const GQueue *queue = g_hash_table_lookup(calls->threads, GINT_TO_POINTER(record->thread.tid));
    for (GList *link = queue ? queue->tail : NULL; link;) {
        struct pending_call *earlier = link->data;
        const struct record *entry = &earlier->record;
        link = link->prev;
        if (entry->goroutine != record->goroutine || entry->frame > record->frame)
            return;
        if (entry->frame == record->frame && entry->return_address != record->return_address) {
            abandon_inner_calls(calls, context, earlier, record->time_ns);
            abandon(calls, context, earlier, RETURN_UNWOUND, record->time_ns);
        }
    }
}

static struct pending_call *open_call(struct calls *calls, struct context *context, const struct record *record,
                                      const struct call_key *key)
{
    if (key->function != CALL_KEY_SPAN && !is_system_call(record))
        abandon_overwritten(calls, context, record);
    struct pending_call *earlier = g_hash_table_lookup(calls->open, key);
    if (earlier)
        abandon(calls, context, earlier, record->flags & RECORD_AFTER_TAIL_CALL ? RETURN_TAIL_CALL : RETURN_UNWOUND,
                record->time_ns);
    struct pending_call *call = g_malloc(sizeof(*call) + record->fetched_size);
    *call = (struct pending_call){.key = *key, .link.data = call, .id = ++calls->last_id};
    memcpy((char *)call + offsetof(struct pending_call, record), record, sizeof(*record) + record->fetched_size);
    if (is_span(call)) {
        /* BPF's table is no larger, so it has already dropped the oldest span. */
        if (calls->spans.length == MAX_OPEN_CALLS)
            abandon(calls, context, calls->spans.head->data, RETURN_UNWOUND, record->time_ns);
        g_queue_push_tail_link(&calls->spans, &call->link);
    } else {
        GQueue *queue = calls_of_thread(calls, record->thread.tid);
        call->depth = depth_under(queue, key);
        g_queue_push_tail_link(queue, &call->link);
    }
    g_hash_table_add(calls->open, call);
    return call;
}

/* What is printed at a return joins the arguments. */
static void add_outcome(struct calls *calls, const struct record *record, const struct site *site,
                        const struct site *entry, struct call_event *call)
{
    const struct value *values = values_of(calls, record, site, entry->exit_variables);
    size_t printed = entry->exit_variables.count - entry->result_count;
    call->duration_ns = record->amount;
    call->results = entry->result_count ? values + printed : NULL;
    call->result_count = entry->result_count;
    if (!printed)
        return;
    struct value *all = arena_new(&calls->arena, struct value, call->argument_count + printed);
    for (size_t i = 0; i < call->argument_count + printed; i++)
        all[i] = i < call->argument_count ? call->arguments[i] : values[i - call->argument_count];
    call->arguments = all;
    call->argument_count += printed;
}

static void handle_exit(struct calls *calls, struct context *context, const struct site *site,
                        const struct record *record, struct pending_call *call)
{
    struct installation *installation;
    const struct site *entry = installations_find_site(calls->setup->installations, record->entry_site, &installation);
    if (!entry)
        return;
    const struct probe *probe = installation->probe;
    struct event event = event_of_record(calls->setup->jobs, context, record, EVENT_RETURN);
    bool is_in_caller = (site->flags & SITE_AFTER_RETURN) || site->role == SITE_LANDING;
    uint64_t returned_from = call && is_in_caller ? call->record.thread.registers[REGISTER_PC] : 0;
    event.stack = stack_at(calls, context, record, site, returned_from);
    event.call = (struct call_event){.module = installation->module_name, .function = entry->function->name};
    if (call) {
        if (!is_span(call))
            abandon_inner_calls(calls, context, call, record->time_ns);
        if (entry->flags & SITE_DEFERS_CALL)
            emit_entry(calls, context, probe, &call->record, call, event.stack);
        describe(calls, &call->record, &event);
        event.call.depth = call->depth;
        event.call.call_id = call->id;
    }
    event.call.how = record->kind == RECORD_RETURN ? RETURN_RETURNED : RETURN_TAIL_CALL;
    if (record->kind == RECORD_RETURN)
        add_outcome(calls, record, site, entry, &event.call);
    if (probe->breakpoint.action == BREAKPOINT_LOG)
        outlet_emit(calls->setup->outlet, &event);
    if (call)
        forget(calls, call);
}

static void take(struct collector *collector, struct context *context, const struct record *record)
{
    struct calls *calls = (struct calls *)collector;
    arena_reset(&calls->arena);
    struct installation *installation;
    const struct site *site = installations_find_site(calls->setup->installations, record->site, &installation);
    if (!site)
        return;
    struct call_key key = {record->frame, record->goroutine, record->thread.pid, record->function};
    if (record->kind != RECORD_CALL) {
        handle_exit(calls, context, site, record, g_hash_table_lookup(calls->open, &key));
        return;
    }
    const struct pending_call *call = record->function ? open_call(calls, context, record, &key) : NULL;
    installation->probe->breakpoint.hit_count++;
    if (!(site->flags & SITE_DEFERS_CALL))
        emit_entry(calls, context, installation->probe, record, call, stack_at(calls, context, record, site, 0));
}

static int newest_first(const void *a, const void *b)
{
    const struct pending_call *first = a, *second = b;
    return (first->id < second->id) - (first->id > second->id);
}

/* A new list, newest first: the calls of a process, those of an installation's functions, or with neither all. */
static GList *list_calls(const struct calls *calls, pid_t pid, const struct installation *installation)
{
    GList *chosen = NULL;
    GHashTableIter all;
    g_hash_table_iter_init(&all, calls->open);
    for (void *call; g_hash_table_iter_next(&all, &call, NULL);) {
        const struct record *entry = &((const struct pending_call *)call)->record;
        if ((!pid || entry->thread.pid == (uint32_t)pid) &&
            (!installation || installation_has(installation, entry->site)))
            chosen = g_list_prepend(chosen, call);
    }
    return g_list_sort(chosen, newest_first);
}

/* Frees the list. */
static void abandon_all(struct calls *calls, GList *chosen, uint64_t time_ns)
{
    for (GList *link = chosen; link; link = link->next) {
        struct pending_call *call = link->data;
        abandon(calls, registry_find_process(calls->setup->registry, call->key.pid), call, RETURN_UNWOUND, time_ns);
        arena_reset(&calls->arena);
    }
    g_list_free(chosen);
}

/* System calls stay open across an exec, since execve() returns in the new program. */
static GList *without_system_calls(GList *chosen)
{
    for (GList *link = chosen, *next; link; link = next) {
        next = link->next;
        if (is_system_call(&((struct pending_call *)link->data)->record))
            chosen = g_list_delete_link(chosen, link);
    }
    return chosen;
}

/* Frees the list. */
static void leave_unfinished(struct calls *calls, GList *chosen)
{
    for (GList *link = chosen; link; link = link->next) {
        tally_trouble(calls->setup->outlet->tallies,
                      is_span(link->data) ? UNENDED_SPANS : "calls that had not returned by the end", 1);
        forget(calls, link->data);
    }
    g_list_free(chosen);
}

static void hear(struct collector *collector, const struct announcement *news)
{
    struct calls *calls = (struct calls *)collector;
    if (news->kind == PROCESS_PROGRAM_ENDING && news->has_ended)
        abandon_all(calls, without_system_calls(list_calls(calls, news->pid, NULL)), news->time_ns);
    else if (news->kind == PROCESS_PROGRAM_ENDING || news->kind == PROCESS_GONE)
        leave_unfinished(calls, list_calls(calls, news->pid, NULL));
}

static void on_destroying(void *calls, const struct installation *installation)
{
    abandon_all(calls, list_calls(calls, 0, installation), clock_now_ns());
}

static void flush(struct collector *collector, uint64_t time_ns G_GNUC_UNUSED, enum flush_reason reason)
{
    struct calls *calls = (struct calls *)collector;
    if (reason == FLUSH_RUN)
        leave_unfinished(calls, list_calls(calls, 0, NULL));
}

static void destroy(struct collector *collector)
{
    struct calls *calls = (struct calls *)collector;
    installations_unobserve(calls->setup->installations, calls);
    g_hash_table_unref(calls->open);
    g_hash_table_unref(calls->threads);
    arena_deinit(&calls->arena);
    g_free(calls);
}

struct collector *calls_create(const struct collector_setup *setup)
{
    struct calls *calls = g_new(struct calls, 1);
    *calls = (struct calls){
        .collector = {.record_kinds = 1U << RECORD_CALL | 1U << RECORD_RETURN | 1U << RECORD_TAIL_CALL,
                      .take = take,
                      .hear = hear,
                      .flush = flush,
                      .destroy = destroy},
        .setup = setup,
        .open = g_hash_table_new_full(hash_key, keys_equal, g_free, NULL),
        .threads = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    installations_observe(setup->installations,
                          (struct installation_observer){.on_destroying = on_destroying, .user = calls});
    return &calls->collector;
}
