#include "top/window.h"

#include <stdlib.h>

#include "base/text.h"
#include "capture/encoder.h"

struct window_sink {
    struct event_sink sink;
    struct window_options options;
    GPtrArray *latest; /* the last window */
    uint64_t run_start_ns;

    /* Of the current interval. */
    struct slice *slice;
    struct capture_encoder *encoder; /* or NULL */
    GHashTable *numbers;             /* from a process's key to its index in the slice, as text */
    GString *key;
};

static void process_destroy(void *pointer)
{
    struct slice_process *process = pointer;
    g_free(process->name);
    g_free(process->cgroup);
    g_free(process);
}

static void slice_deinit(void *pointer)
{
    struct slice *slice = pointer;
    call_tree_destroy(slice->tree);
    g_ptr_array_unref(slice->processes);
    g_string_free(slice->capture, TRUE);
}

static void slice_unref(void *slice)
{
    g_atomic_rc_box_release_full(slice, slice_deinit);
}

const struct slice_process *slice_process_of(const struct slice *slice, const struct call_label *label)
{
    return slice->processes->pdata[strtoul(label->name, NULL, 10)];
}

static void begin_slice(struct window_sink *sink, uint64_t time_ns)
{
    if (!sink->run_start_ns && sink->options.begin)
        sink->options.begin(sink->options.user);
    sink->run_start_ns = sink->run_start_ns ?: time_ns;
    struct call_tree_options shape = {.with_commands = true, .with_modules = true, .folds = !sink->options.all_frames};
    sink->slice = g_atomic_rc_box_new(struct slice);
    *sink->slice = (struct slice){
        .tree = call_tree_create(&shape),
        .processes = g_ptr_array_new_with_free_func(process_destroy),
        .capture = g_string_new(NULL),
        .from_ns = time_ns - sink->run_start_ns,
    };
    sink->encoder = sink->options.keeps_captures ? capture_encoder_create() : NULL;
}

/* The call tree tells commands apart only by name, so each process gets a number, as text, to serve as its name. */
static const char *number_of(struct window_sink *sink, const struct event_thread *thread)
{
    const char *name = (thread->process_comm && *thread->process_comm ? thread->process_comm : thread->comm) ?: "";
    const char *cgroup = thread->cgroup ?: "";
    g_string_printf(sink->key, "%d %zu %s%s", thread->pid, strlen(name), name, cgroup);
    char *number = g_hash_table_lookup(sink->numbers, sink->key->str);
    if (number)
        return number;
    number = g_strdup_printf("%u", sink->slice->processes->len);
    g_hash_table_insert(sink->numbers, g_strdup(sink->key->str), number);
    struct slice_process process = {thread->pid, text_printable(name), text_printable(cgroup)};
    g_ptr_array_add(sink->slice->processes, g_memdup2(&process, sizeof process));
    return number;
}

static bool end_slice(struct window_sink *sink, const struct event *summary, GError **error)
{
    struct slice *slice = g_steal_pointer(&sink->slice);
    slice->root = call_tree_finish(slice->tree);
    slice->to_ns = summary->time_ns - sink->run_start_ns;
    slice->lost = summary->summary.lost;
    g_clear_pointer(&sink->encoder, capture_encoder_destroy);
    g_hash_table_remove_all(sink->numbers);

    g_autoptr(GPtrArray) before = sink->latest;
    sink->latest = g_ptr_array_new_with_free_func(slice_unref);
    for (size_t i = before->len == sink->options.slice_count; i < before->len; i++)
        g_ptr_array_add(sink->latest, g_atomic_rc_box_acquire(before->pdata[i]));
    g_ptr_array_add(sink->latest, slice);
    return sink->options.take(sink->options.user, g_ptr_array_ref(sink->latest), error);
}

static bool write_event(struct event_sink *base, const struct event *event, GError **error)
{
    struct window_sink *sink = (struct window_sink *)base;
    if (event->kind == EVENT_START)
        begin_slice(sink, event->time_ns);
    if (sink->encoder)
        capture_encode(sink->encoder, event, sink->slice->capture);
    struct event numbered = *event;
    if (event->kind == EVENT_SAMPLE) {
        numbered.thread.process_comm = number_of(sink, &event->thread);
        sink->slice->incomplete += stack_is_incomplete(event->stack);
    }
    call_tree_add(sink->slice->tree, SIDE_NEW, &numbered);
    return event->kind != EVENT_SUMMARY || end_slice(sink, event, error);
}

static size_t backlog(const struct event_sink *base)
{
    const struct window_options *options = &((const struct window_sink *)base)->options;
    return options->backlog ? options->backlog(options->user) : 0;
}

static void destroy(struct event_sink *base)
{
    struct window_sink *sink = (struct window_sink *)base;
    g_clear_pointer(&sink->slice, slice_unref);
    g_clear_pointer(&sink->encoder, capture_encoder_destroy);
    g_ptr_array_unref(sink->latest);
    g_hash_table_unref(sink->numbers);
    g_string_free(sink->key, TRUE);
    g_free(sink);
}

struct event_sink *window_sink_create(const struct window_options *options)
{
    struct window_sink *sink = g_new(struct window_sink, 1);
    *sink = (struct window_sink){
        .sink = {.write = write_event, .destroy = destroy, .backlog = backlog},
        .options = *options,
        .latest = g_ptr_array_new(),
        .numbers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .key = g_string_new(NULL),
    };
    return &sink->sink;
}
