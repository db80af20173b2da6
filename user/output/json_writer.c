/* One JSON object a line. */
#include "output/histogram.h"
#include "output/json.h"
#include "output/names.h"
#include "output/writer.h"

static bool is_cut(const struct value *value)
{
    for (size_t i = 0; i < value->member_count; i++) {
        if (is_cut(&value->members[i]))
            return true;
    }
    return value->cut;
}

/* A mark inside a string would pass for part of it, so the values that were cut are listed apart. */
static void append_cut_names(GString *out, const struct call_event *call, const struct value *result)
{
    bool any = false;
    for (size_t i = 0; i <= call->argument_count; i++) {
        bool is_result = i == call->argument_count;
        const struct value *value = is_result ? result : &call->arguments[i];
        if (!value || !is_cut(value))
            continue;
        append(out, any ? "," : ",\"cut\":[");
        json_append_string(out, is_result ? "retval" : value->name);
        any = true;
    }
    if (any)
        append(out, "]");
}

static void append_outcome(GString *out, const struct call_event *call)
{
    json_append_string(json_key(out, "how"), return_kind_name(call->how));
    json_append_value(json_key(out, "value"), call->result);
    if (call->how == RETURN_RETURNED)
        append_unsigned(json_key(out, "duration_ns"), call->duration_ns);
    else
        append(json_key(out, "duration_ns"), "null");
}

static void append_call(GString *out, const struct event *event)
{
    const struct call_event *call = &event->call;
    bool is_return = event->kind == EVENT_RETURN;
    json_begin_event(out, is_return ? "return" : "call");
    append_unsigned(json_key(out, "time_ns"), event->time_ns);
    json_append_thread(out, &event->thread);
    json_append_string(json_key(out, "module"), call->module);
    json_append_string(json_key(out, "function"), call->function);
    json_append_members(json_key(out, "args"), call->arguments, call->argument_count);
    if (call->is_inlined)
        append(json_key(out, "inlined"), "true");
    if (call->call_id) {
        append_unsigned(json_key(out, "call_id"), call->call_id);
        append_unsigned(json_key(out, "depth"), call->depth);
    }
    if (is_return)
        append_outcome(out, call);
    append_cut_names(out, call, is_return ? call->result : NULL);
    if (event->stack)
        json_append_stack(json_key(out, "stack"), event->stack);
}

static void append_sample(GString *out, const struct event *event)
{
    json_begin_event(out, "sample");
    append_unsigned(json_key(out, "time_ns"), event->time_ns);
    json_append_thread(out, &event->thread);
    if (event->thread.cgroup && *event->thread.cgroup)
        json_append_string(json_key(out, "cgroup"), event->thread.cgroup);
    append_unsigned(json_key(out, "weight"), event->weight);
    json_append_stack(json_key(out, "stack"), event->stack);
}

static void append_count(GString *out, const char *kind, const struct count_event *count)
{
    json_begin_event(out, kind);
    json_append_string(json_key(out, "module"), count->module);
    json_append_string(json_key(out, "function"), count->function);
    append_unsigned(json_key(out, "count"), count->count);
    append_unsigned(json_key(out, "inlined_sites"), count->inlined_sites);
}

static void append_parts_of_count(GString *out, const struct count_event *count)
{
    if (count->is_unsplit) {
        append(out, ",\"calls\":null,\"inlined_hits\":null");
        return;
    }
    append_unsigned(json_key(out, "calls"), count->count - count->inlined_hits);
    append_unsigned(json_key(out, "inlined_hits"), count->inlined_hits);
}

static void append_histogram(GString *out, const struct count_event *histogram)
{
    append_count(out, "histogram", histogram);
    append_unsigned(json_key(out, "total_ns"), histogram->total_ns);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        g_string_append_printf(out, ",\"%s_ns\":", percentiles[i].name);
        if (histogram->bucket_count)
            append_unsigned(out, histogram_percentile_bound(histogram, percentiles[i].per_mille));
        else
            append(out, "null");
    }
    append(json_key(out, "buckets"), "[");
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        append(out, i ? ",{\"low_ns\":" : "{\"low_ns\":");
        append_unsigned(out, histogram->buckets[i].low_ns);
        append_unsigned(json_key(out, "high_ns"), histogram->buckets[i].high_ns);
        append_unsigned(json_key(out, "count"), histogram->buckets[i].count);
        append(out, "}");
    }
    append(out, "]");
}

static void append_jit(GString *out, const struct event *event)
{
    const struct jit_event *jit = &event->jit;
    json_begin_event(out, "jit");
    json_append_string(json_key(out, "action"), jit_action_name(jit->action));
    append_unsigned(json_key(out, "time_ns"), event->time_ns);
    append_signed(json_key(out, "pid"), event->thread.pid);
    json_append_string(json_key(out, "source"), jit_event_source_name(jit->source));
    json_append_string(json_key(out, "kind"), jit->is_bytecode ? "bytecode" : "code");
    json_append_string(json_key(out, "name"), jit->name);
    json_append_address(json_key(out, "address"), jit->address);
    append_unsigned(json_key(out, "size"), jit->size);
    const char *words[JIT_FLAG_WORDS];
    jit_flag_words(jit->flags, words);
    append(json_key(out, "flags"), "[");
    for (size_t i = 0; i < JIT_FLAG_WORDS && !jit->is_bytecode; i++) {
        append(out, i ? "," : "");
        json_append_string(out, words[i]);
    }
    append(out, "]");
}

static void append_tallies(GString *out, const char *key, const struct tally *tallies, size_t count)
{
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        if (!tallies[i].count)
            continue;
        append(any ? out : json_key(out, key), any ? "," : "{");
        json_append_string(out, tallies[i].what);
        append(out, ":");
        append_unsigned(out, tallies[i].count);
        any = true;
    }
    if (any)
        append(out, "}");
}

static void append_summary(GString *out, const struct summary_event *summary)
{
    json_begin_event(out, "summary");
    append_unsigned(json_key(out, "events"), summary->events);
    append_unsigned(json_key(out, "lost"), summary->lost);
    if (summary->stacks)
        append_unsigned(json_key(out, "stacks"), summary->stacks);
    append_tallies(out, "incomplete", summary->incomplete, summary->incomplete_count);
    append_tallies(out, "troubles", summary->troubles, summary->trouble_count);
}

static void write_event(struct writer *writer, const struct event *event)
{
    GString *out = writer->file->buffer;
    switch (event->kind) {
    case EVENT_START:
    case EVENT_FORGET_STACKS:
    case EVENT_WARNING:
        return;
    case EVENT_CALL:
    case EVENT_RETURN:
        append_call(out, event);
        break;
    case EVENT_SAMPLE:
        append_sample(out, event);
        break;
    case EVENT_COUNT:
        append_count(out, "count", &event->count);
        append_parts_of_count(out, &event->count);
        break;
    case EVENT_HISTOGRAM:
        append_histogram(out, &event->count);
        break;
    case EVENT_JIT:
        append_jit(out, event);
        break;
    case EVENT_SUMMARY:
        append_summary(out, &event->summary);
        break;
    }
    json_end_event(out);
}

struct writer *json_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct writer *writer = g_new(struct writer, 1);
    *writer = (struct writer){.write = write_event, .destroy = writer_free};
    return writer;
}
