/* Events for people, as they come. */
#include <inttypes.h>

#include "base/clock.h"
#include "output/histogram.h"
#include "output/names.h"
#include "output/text.h"
#include "output/writer.h"

enum {
    TIME_WIDTH = 10,
    THREAD_WIDTH = 23,
    STACK_INDENT = 12,
    DEEPEST_INDENT = 40,
};

struct text_writer {
    struct writer writer;
    uint64_t start_ns;
    bool has_returns;
    enum event_kind last_kind; /* a table's heading goes before its first row */
    /* The rows so far, without and with a column for inlined copies, which the table has only if one needs it. */
    GString *counts[2];
    bool has_inlined;
};

static void append_time_and_thread(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    bool colour = text->writer.file->colour;
    text_set_style(out, STYLE_FAINT, colour);
    size_t start = out->len;
    append_fixed_point(out, (MAX(event->time_ns, text->start_ns) - text->start_ns) / NS_PER_US, 6);
    text_pad_left(out, start, TIME_WIDTH);
    append(out, " ");
    start = out->len;
    text_append_printable(out, event->thread.comm ? event->thread.comm : "", -1);
    append(out, "[");
    append_signed(out, event->thread.tid);
    append(out, "] ");
    text_pad_right(out, start, THREAD_WIDTH);
    text_set_style(out, STYLE_PLAIN, colour);
}

static void append_outcome(GString *out, const struct call_event *call, bool colour)
{
    if (call->result) {
        append(out, " = ");
        text_append_value(out, call->result);
    }
    text_set_style(out, STYLE_FAINT, colour);
    append(out, " <");
    if (call->how == RETURN_RETURNED)
        text_append_duration(out, call->duration_ns);
    else
        append(out, call->how == RETURN_TAIL_CALL ? "tail call" : "unwound");
    append(out, ">");
    text_set_style(out, STYLE_PLAIN, colour);
}

static void write_call(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    bool colour = text->writer.file->colour;
    const struct call_event *call = &event->call;
    append_time_and_thread(text, event);
    append_spaces(out, 2 * MIN(call->depth, DEEPEST_INDENT));
    if (text->has_returns)
        append(out, event->kind == EVENT_CALL ? "-> " : "<- ");
    text_append_function(out, call->function, FRAME_NATIVE, colour);
    text_append_arguments(out, call->arguments, call->argument_count);
    if (call->is_inlined)
        append(out, " [inlined]");
    if (event->kind == EVENT_RETURN)
        append_outcome(out, call, colour);
    append(out, "\n");
    text_append_stack(out, event->stack, STACK_INDENT, colour);
}

static void write_sample(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    append_time_and_thread(text, event);
    append(out, "sample of weight ");
    append_unsigned(out, event->weight);
    append(out, "\n");
    text_append_stack(out, event->stack, STACK_INDENT, text->writer.file->colour);
}

static void write_heading(struct text_writer *text, enum event_kind kind, const char *heading)
{
    struct output_file *file = text->writer.file;
    if (text->last_kind == kind)
        return;
    text_set_style(file->buffer, STYLE_BOLD, file->colour);
    append(file->buffer, heading);
    text_set_style(file->buffer, STYLE_PLAIN, file->colour);
    append(file->buffer, "\n");
}

static void append_counted_function(GString *out, const struct count_event *count, bool colour)
{
    text_append_function(out, count->function, FRAME_NATIVE, colour);
    text_set_style(out, STYLE_FAINT, colour);
    append(out, " (");
    text_append_printable(out, count->module ? count->module : "", -1);
    if (count->inlined_sites)
        g_string_append_printf(out, ", inlined at %u site%s", count->inlined_sites,
                               count->inlined_sites == 1 ? "" : "s");
    append(out, ")");
    text_set_style(out, STYLE_PLAIN, colour);
}

static void add_count(struct text_writer *text, const struct count_event *count)
{
    for (int is_wide = false; is_wide <= true; is_wide++) {
        GString *out = text->counts[is_wide];
        g_string_append_printf(out, "%12" PRIu64, count->count - count->inlined_hits);
        if (is_wide && count->inlined_sites && !count->is_unsplit)
            g_string_append_printf(out, "%12" PRIu64, count->inlined_hits);
        else if (is_wide)
            g_string_append_printf(out, "%12s", count->is_unsplit ? "included" : "-");
        append(out, "  ");
        append_counted_function(out, count, text->writer.file->colour);
        append(out, "\n");
    }
    text->has_inlined |= count->inlined_sites > 0;
}

static void write_counts(struct text_writer *text)
{
    write_heading(text, EVENT_COUNT,
                  text->has_inlined ? "       CALLS     INLINED  FUNCTION" : "       CALLS  FUNCTION");
    append(text->writer.file->buffer, text->counts[text->has_inlined]->str);
    g_string_truncate(text->counts[false], 0);
    g_string_truncate(text->counts[true], 0);
    text->has_inlined = false;
    text->last_kind = EVENT_COUNT;
}

static void write_histogram(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    if (text->last_kind != EVENT_START)
        append(out, "\n");
    append_counted_function(out, &event->count, text->writer.file->colour);
    g_string_append_printf(out, ": %" PRIu64 " call%s\n", event->count.count, event->count.count == 1 ? "" : "s");
    histogram_append_text(out, &event->count);
}

static void write_jit(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    const struct jit_event *jit = &event->jit;
    const char *words[JIT_FLAG_WORDS];
    jit_flag_words(jit->flags, words);
    g_autofree char *flags =
        jit->is_bytecode ? g_strdup("bytecode") : g_strjoin(",", words[0], words[1], words[2], NULL);
    write_heading(text, EVENT_JIT,
                  "ACTION       PID  SOURCE    ADDRESS             SIZE  FLAGS                     NAME");
    g_string_append_printf(out, "%-7s  %7d  %-8s  0x%012" PRIx64 "  %8" PRIu64 "  %-24s  ",
                           jit_action_name(jit->action), event->thread.pid, jit_event_source_name(jit->source),
                           jit->address, jit->size, flags);
    text_append_function(out, jit->name, FRAME_JIT, text->writer.file->colour);
    append(out, "\n");
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct text_writer *text = (struct text_writer *)writer;
    if (text->counts[false]->len && event->kind != EVENT_COUNT && event->kind != EVENT_FORGET_STACKS)
        write_counts(text);
    switch (event->kind) {
    case EVENT_START:
        text->start_ns = event->time_ns;
        text->has_returns = event->start.has_returns;
        break;
    case EVENT_CALL:
    case EVENT_RETURN:
        write_call(text, event);
        break;
    case EVENT_SAMPLE:
        write_sample(text, event);
        break;
    case EVENT_COUNT:
        add_count(text, &event->count);
        return;
    case EVENT_HISTOGRAM:
        write_histogram(text, event);
        break;
    case EVENT_JIT:
        write_jit(text, event);
        break;
    case EVENT_FORGET_STACKS:
    case EVENT_WARNING:
    case EVENT_SUMMARY:
        return;
    }
    text->last_kind = event->kind;
}

static void destroy(struct writer *writer)
{
    struct text_writer *text = (struct text_writer *)writer;
    g_string_free(text->counts[false], true);
    g_string_free(text->counts[true], true);
    g_free(text);
}

struct writer *text_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct text_writer *text = g_new(struct text_writer, 1);
    *text = (struct text_writer){{.write = write_event, .destroy = destroy},
                                 .counts = {g_string_new(""), g_string_new("")}};
    return &text->writer;
}
