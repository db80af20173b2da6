/*
 * Trace-event JSON, for Perfetto. Calls with returns are slices, and so are the frames of timed samples, for as long
 * as consecutive samples share them; what has no duration is an instant. Slices of one thread must nest, so each
 * thread has a stack of open ones, and a slice is written when it closes.
 */
#include "output/json.h"
#include "output/names.h"
#include "output/pair_map.h"
#include "output/writer.h"

enum {
    /* A return is matched this far down, which bounds the work when calls and returns are lost in numbers. */
    DEEPEST_MATCH = 1024,
};

struct slice {
    const char *name, *category; /* interned */
    uint64_t start_ns;
    uint64_t call_id;
};

struct track {
    pid_t pid, tid;
    const char *comm;
    GArray *calls, *frames; /* open slices, outermost first */
    uint64_t sampled_until_ns;
};

struct trace_writer {
    struct writer writer;
    enum profile_kind profile;
    uint64_t start_ns, period_ns;
    bool has_events;
    GStringChunk *strings;
    struct pair_map tracks_by_id, process_names;
    GPtrArray *tracks;
    GPtrArray *frames; /* of one stack */
};

static const char *intern(struct trace_writer *trace, const char *string)
{
    return g_string_chunk_insert_const(trace->strings, string ? string : "");
}

/* Leaves the object open. */
static GString *begin_event(struct trace_writer *trace, const struct track *track, const char *phase, const char *name)
{
    GString *out = trace->writer.file->buffer;
    append(out, trace->has_events ? ",\n{\"ph\":" : "{\"ph\":");
    trace->has_events = true;
    json_append_string(out, phase);
    json_append_string(json_key(out, "name"), name);
    append_signed(json_key(out, "pid"), track->pid);
    append_signed(json_key(out, "tid"), track->tid);
    return out;
}

static void append_time(const struct trace_writer *trace, uint64_t time_ns)
{
    append_fixed_point(json_key(trace->writer.file->buffer, "ts"), MAX(time_ns, trace->start_ns) - trace->start_ns, 3);
}

static GString *begin_slice(struct trace_writer *trace, const struct track *track, const struct slice *slice,
                            uint64_t end_ns)
{
    GString *out = begin_event(trace, track, "X", slice->name);
    uint64_t start_ns = MAX(slice->start_ns, trace->start_ns);
    json_append_string(json_key(out, "cat"), slice->category);
    append_time(trace, start_ns);
    append_fixed_point(json_key(out, "dur"), MAX(end_ns, start_ns) - start_ns, 3);
    return out;
}

static GString *begin_instant(struct trace_writer *trace, const struct track *track, const char *name, uint64_t time_ns)
{
    GString *out = begin_event(trace, track, "i", name);
    append(json_key(out, "s"), "\"t\"");
    append_time(trace, time_ns);
    return out;
}

/* Closes all but the outermost `depth` of a track's calls or frames. */
static void close_slices(struct trace_writer *trace, const struct track *track, GArray *open, size_t depth,
                         uint64_t end_ns)
{
    for (size_t i = open->len; i > depth; i--) {
        GString *out = begin_slice(trace, track, &g_array_index(open, struct slice, i - 1), end_ns);
        append(out, open == track->calls ? ",\"args\":{\"how\":\"no return seen\"}}" : "}");
    }
    g_array_set_size(open, depth);
}

static void rename_if_changed(struct trace_writer *trace, const struct track *track, const char *what,
                              const char **known, const char *name)
{
    if (!name || !g_strcmp0(*known, name))
        return;
    *known = intern(trace, name);
    GString *out = begin_event(trace, track, "M", what);
    append(out, ",\"args\":{\"name\":");
    json_append_string(out, name);
    append(out, "}}");
}

static struct track *track_of(struct trace_writer *trace, const struct event_thread *thread)
{
    struct track **slot = (struct track **)pair_map_slot(&trace->tracks_by_id, thread->pid, thread->tid);
    if (!*slot) {
        *slot = g_new(struct track, 1);
        **slot = (struct track){
            .pid = thread->pid,
            .tid = thread->tid,
            .calls = g_array_new(FALSE, FALSE, sizeof(struct slice)),
            .frames = g_array_new(FALSE, FALSE, sizeof(struct slice)),
        };
        g_ptr_array_add(trace->tracks, *slot);
    }
    const char **process_name = (const char **)pair_map_slot(&trace->process_names, thread->pid, 0);
    rename_if_changed(trace, *slot, "process_name", process_name, thread->process_comm);
    rename_if_changed(trace, *slot, "thread_name", &(*slot)->comm, thread->comm);
    return *slot;
}

static void end_with_arguments(GString *out, const struct event *event)
{
    append(out, ",\"args\":{\"args\":");
    json_append_members(out, event->call.arguments, event->call.argument_count);
    if (event->kind == EVENT_RETURN) {
        json_append_string(json_key(out, "how"), return_kind_name(event->call.how));
        json_append_value(json_key(out, "value"), event->call.results);
    }
    if (event->stack)
        json_append_stack(json_key(out, "stack"), event->stack);
    append(out, "}}");
}

static void write_call(struct trace_writer *trace, struct track *track, const struct event *event)
{
    const struct call_event *call = &event->call;
    if (!call->call_id) {
        end_with_arguments(begin_instant(trace, track, call->function, event->time_ns), event);
        return;
    }
    struct slice slice = {intern(trace, call->function), intern(trace, call->module), event->time_ns, call->call_id};
    g_array_append_val(track->calls, slice);
}

static void write_return(struct trace_writer *trace, struct track *track, const struct event *event)
{
    const struct call_event *call = &event->call;
    uint64_t duration_ns = call->how == RETURN_RETURNED ? MIN(call->duration_ns, event->time_ns) : 0;
    struct slice slice = {call->function, call->module ? call->module : "", event->time_ns - duration_ns, 0};
    for (size_t i = track->calls->len; i && track->calls->len - i < DEEPEST_MATCH; i--) {
        if (g_array_index(track->calls, struct slice, i - 1).call_id == call->call_id) {
            close_slices(trace, track, track->calls, i, event->time_ns);
            slice = g_array_index(track->calls, struct slice, i - 1);
            g_array_set_size(track->calls, i - 1);
            break;
        }
    }
    end_with_arguments(begin_slice(trace, track, &slice, event->time_ns), event);
}

/* The stack stands for the time from `start_ns` to `end_ns`, and continues the last one if it is within `slack_ns`. */
static void write_span(struct trace_writer *trace, struct track *track, const struct stack *stack, uint64_t start_ns,
                       uint64_t end_ns, uint64_t slack_ns)
{
    if (start_ns > track->sampled_until_ns + slack_ns)
        close_slices(trace, track, track->frames, 0, track->sampled_until_ns);
    else
        start_ns = track->sampled_until_ns;
    track->sampled_until_ns = MAX(start_ns, end_ns);

    g_ptr_array_set_size(trace->frames, 0);
    for (; stack; stack = stack->caller)
        g_ptr_array_add(trace->frames, (void *)stack->frame);
    size_t depth = trace->frames->len;
    for (size_t i = 0; i < depth; i++) {
        const struct frame *frame = trace->frames->pdata[depth - 1 - i];
        if (i < track->frames->len && !strcmp(g_array_index(track->frames, struct slice, i).name, frame->function))
            continue;
        close_slices(trace, track, track->frames, i, start_ns);
        struct slice slice = {intern(trace, frame->function), frame_kind_name(frame->kind), start_ns, 0};
        g_array_append_val(track->frames, slice);
    }
    close_slices(trace, track, track->frames, depth, start_ns);
}

static void write_sample(struct trace_writer *trace, struct track *track, const struct event *event)
{
    uint64_t time_ns = event->time_ns;
    if (trace->profile == PROFILE_CPU) {
        write_span(trace, track, event->stack, time_ns, time_ns + trace->period_ns, trace->period_ns / 2);
    } else if (profile_weighs_time(trace->profile)) {
        write_span(trace, track, event->stack, time_ns - MIN(event->weight, time_ns), time_ns, 0);
    } else {
        GString *out = begin_instant(trace, track, event->stack ? event->stack->frame->function : "sample", time_ns);
        append(out, ",\"args\":{\"weight\":");
        append_unsigned(out, event->weight);
        json_append_stack(json_key(out, "stack"), event->stack);
        append(out, "}}");
    }
}

static void finish(struct trace_writer *trace, uint64_t end_ns)
{
    for (size_t i = 0; i < trace->tracks->len; i++) {
        struct track *track = trace->tracks->pdata[i];
        close_slices(trace, track, track->calls, 0, end_ns);
        close_slices(trace, track, track->frames, 0, track->sampled_until_ns);
    }
    append(trace->writer.file->buffer, "\n]}\n");
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct trace_writer *trace = (struct trace_writer *)writer;
    switch (event->kind) {
    case EVENT_START:
        trace->profile = event->start.profile;
        trace->period_ns = event->start.period_ns;
        trace->start_ns = event->time_ns;
        append(writer->file->buffer, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
        break;
    case EVENT_CALL:
        write_call(trace, track_of(trace, &event->thread), event);
        break;
    case EVENT_RETURN:
        write_return(trace, track_of(trace, &event->thread), event);
        break;
    case EVENT_SAMPLE:
        write_sample(trace, track_of(trace, &event->thread), event);
        break;
    case EVENT_SUMMARY:
        finish(trace, event->time_ns);
        break;
    default:
        break;
    }
}

static void track_free(void *data)
{
    struct track *track = data;
    g_array_unref(track->calls);
    g_array_unref(track->frames);
    g_free(track);
}

static void destroy(struct writer *writer)
{
    struct trace_writer *trace = (struct trace_writer *)writer;
    g_string_chunk_free(trace->strings);
    pair_map_clear(&trace->tracks_by_id);
    pair_map_clear(&trace->process_names);
    g_ptr_array_unref(trace->tracks);
    g_ptr_array_unref(trace->frames);
    g_free(trace);
}

struct writer *trace_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct trace_writer *trace = g_new(struct trace_writer, 1);
    *trace = (struct trace_writer){
        .writer = {.write = write_event, .destroy = destroy},
        .strings = g_string_chunk_new(4096),
        .tracks = g_ptr_array_new_with_free_func(track_free),
        .frames = g_ptr_array_new(),
    };
    return &trace->writer;
}
