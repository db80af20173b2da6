/* One JSON object a line. */
#include "output/json.h"
#include "output/names.h"
#include "output/totals_json.h"
#include "output/writer.h"

/* A struct that was reached through a pointer is an object, which has no place for that pointer. */
static void append_addresses(GString *out, const struct call_event *call)
{
    bool any = false;
    for (size_t i = 0; i < call->argument_count + call->result_count; i++) {
        const struct value *value =
            i < call->argument_count ? &call->arguments[i] : &call->results[i - call->argument_count];
        if (value->kind != VALUE_STRUCT || !value->bits)
            continue;
        append(out, any ? "," : ",\"addresses\":{");
        json_append_string(out, value->name ?: "retval");
        append(out, ":");
        json_append_address(out, value->bits);
        any = true;
    }
    if (any)
        append(out, "}");
}

static void append_outcome(GString *out, const struct call_event *call)
{
    json_append_string(json_key(out, "how"), return_kind_name(call->how));
    json_append_value(json_key(out, "value"), call->results);
    if (call->result_count > 1)
        json_append_elements(json_key(out, "results"), call->results, call->result_count);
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
    json_append_cut_names(out, call->arguments, call->argument_count, call->results, call->result_count);
    append_addresses(out, call);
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
    case EVENT_TOTALS:
        for (size_t i = 0; i < event->totals.count; i++) {
            total_append_json(writer->file->buffer, event->totals.rows[i], &event->totals);
            output_file_spill(writer->file);
        }
        return;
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
