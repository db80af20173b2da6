/* Events for people, as they come. */
#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "output/measure.h"
#include "output/names.h"
#include "output/text.h"
#include "output/totals_text.h"
#include "output/writer.h"

enum {
    TIME_WIDTH = 10,
    THREAD_WIDTH = 23,
    STACK_INDENT = 12,
    DEEPEST_INDENT = 40,
    ROWS_ON_TERMINAL = 20,
    USUAL_HEIGHT = 24,
};

struct text_writer {
    struct writer writer;
    uint64_t start_ns;
    bool has_returns, folds;
    uint64_t last_call_id;     /* of the line before, if that was a call */
    struct measure measure;    /* without its unit */
    enum event_kind last_kind; /* a table's heading goes before its first row */
    unsigned limit;
    bool is_live;
    unsigned drawn_lines; /* of the table that the next one replaces */
};

static uint64_t elapsed_ns(const struct text_writer *text, uint64_t time_ns)
{
    return MAX(time_ns, text->start_ns) - text->start_ns;
}

static void append_time_and_thread(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    bool colour = text->writer.file->colour;
    text_set_style(out, STYLE_FAINT, colour);
    size_t start = out->len;
    append_fixed_point(out, elapsed_ns(text, event->time_ns) / NS_PER_US, 6);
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
    for (size_t i = 0; i < call->result_count; i++) {
        append(out, i ? ", " : call->result_count > 1 ? " = (" : " = ");
        text_append_value(out, &call->results[i]);
    }
    append(out, call->result_count > 1 ? ")" : "");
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
    /* A return right behind its call would repeat that one's stack. */
    if (event->kind == EVENT_CALL || !call->call_id || call->call_id != text->last_call_id)
        text_append_stack(out, event->stack, STACK_INDENT, text->folds, colour);
    text->last_call_id = event->kind == EVENT_CALL ? call->call_id : 0;
}

static void write_sample(struct text_writer *text, const struct event *event)
{
    GString *out = text->writer.file->buffer;
    append_time_and_thread(text, event);
    append(out, "sample of weight ");
    measure_append(out, &text->measure, event->weight);
    append(out, "\n");
    text_append_stack(out, event->stack, STACK_INDENT, text->folds, text->writer.file->colour);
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

/* Keeps the lines that fit into the window, each as one line, so that the next table knows how far to go back. */
static void redraw(struct text_writer *text, GString *table, const struct winsize *window)
{
    GString *out = text->writer.file->buffer;
    if (text->drawn_lines)
        g_string_append_printf(out, "\r\033[%uA\033[J", text->drawn_lines);
    const char *end = table->str;
    unsigned height = window->ws_row ?: USUAL_HEIGHT;
    for (text->drawn_lines = 0; *end && text->drawn_lines + 2 < height; text->drawn_lines++)
        end = strchr(end, '\n') + 1;
    append(out, "\033[?7l");
    append_bytes(out, table->str, end - table->str);
    append(out, *end ? "...\n\033[?7h" : "\033[?7h");
    text->drawn_lines += *end != 0;
}

static void write_totals(struct text_writer *text, const struct totals_event *totals)
{
    struct output_file *file = text->writer.file;
    struct winsize window;
    bool is_terminal = ioctl(file->fd, TIOCGWINSZ, &window) == 0;
    g_autoptr(GString) table = g_string_new("");
    if (totals->to_ns) {
        text_set_style(table, STYLE_FAINT, file->colour);
        append_fixed_point(table, elapsed_ns(text, totals->from_ns) / NS_PER_MS, 3);
        append(table, " s to ");
        append_fixed_point(table, elapsed_ns(text, totals->to_ns) / NS_PER_MS, 3);
        append(table, " s");
        text_set_style(table, STYLE_PLAIN, file->colour);
        append(table, "\n");
    }
    totals_append_text(table, totals, text->limit ?: is_terminal ? ROWS_ON_TERMINAL : 0, file->colour);
    if (is_terminal && totals->to_ns && text->is_live) {
        redraw(text, table, &window);
        return;
    }
    append(file->buffer, text->last_kind == EVENT_START ? "" : "\n");
    append_bytes(file->buffer, table->str, table->len);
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
    switch (event->kind) {
    case EVENT_START:
        text->start_ns = event->time_ns;
        text->has_returns = event->start.has_returns;
        text->measure.profile = event->start.profile;
        break;
    case EVENT_CALL:
    case EVENT_RETURN:
        write_call(text, event);
        break;
    case EVENT_SAMPLE:
        write_sample(text, event);
        break;
    case EVENT_TOTALS:
        write_totals(text, &event->totals);
        break;
    case EVENT_JIT:
        write_jit(text, event);
        break;
    case EVENT_WARNING:
        /* It is on the same screen, below the table. */
        text->drawn_lines = 0;
        return;
    case EVENT_FORGET_STACKS:
    case EVENT_SUMMARY:
        return;
    }
    text->last_kind = event->kind;
}

struct writer *text_writer_create(const struct output_options *options)
{
    struct text_writer *text = g_new(struct text_writer, 1);
    *text = (struct text_writer){{.write = write_event, .destroy = writer_free},
                                 .folds = !options->all_frames,
                                 .limit = options->limit,
                                 .is_live = options->is_live};
    return &text->writer;
}
