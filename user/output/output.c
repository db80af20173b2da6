#include "output/output.h"

#include "events/rows.h"
#include "output/format.h"
#include "output/rotation.h"
#include "output/text.h"

/* One writer and its file. */
struct output {
    struct event_sink sink;
    const struct format *format;
    struct writer *writer;
    struct stack_table *own_stacks; /* for calls and counts that come without one */
    bool is_using_own_stacks;
    struct output_options options;
    struct event start; /* only its time */
    bool has_samples;
};

static const struct stack *push_function(struct output *output, const struct stack *caller, const char *module_name,
                                         const char *function)
{
    if (!output->own_stacks)
        output->own_stacks = stack_table_create();
    const char *name = module_name ? module_name : "";
    struct frame_module module = {.name = name, .path = name, .build_id = ""};
    struct frame frame = {.function = function, .module = stack_table_module(output->own_stacks, &module)};
    return stack_table_push(output->own_stacks, caller, stack_table_frame(output->own_stacks, &frame));
}

static void write_sample(struct output *output, const struct event *sample, bool is_own)
{
    /* The ids of two tables would be taken for each other. */
    if (is_own != output->is_using_own_stacks)
        output->writer->write(output->writer, &(struct event){.kind = EVENT_FORGET_STACKS});
    output->is_using_own_stacks = is_own;
    output->has_samples = true;
    output->writer->write(output->writer, sample);
}

/* The parts of a key become frames on top of the function. */
static const struct stack *stack_of_total(struct output *output, const struct total *total)
{
    const struct stack *stack = push_function(output, NULL, total->module, total->function);
    g_autoptr(GString) name = g_string_new("");
    for (size_t i = 0; i < total->key_count; i++) {
        g_string_printf(name, "%s=%s", total->key[i].name ?: "", total->is_other ? OTHER_ROW_NAME : "");
        if (!total->is_other)
            text_append_value(name, &total->key[i]);
        stack = push_function(output, stack, total->module, name->str);
    }
    return stack;
}

/* In a profile, a call weighs 1, and a total as much as its calls. */
static void write_as_samples(struct output *output, const struct event *event)
{
    struct event sample = {EVENT_SAMPLE, event->time_ns, event->thread, event->stack, .weight = 1};
    if (event->kind == EVENT_CALL && !event->stack)
        sample.stack = push_function(output, NULL, event->call.module, event->call.function);
    if (event->kind != EVENT_TOTALS) {
        write_sample(output, event->kind == EVENT_SAMPLE ? event : &sample, sample.stack != event->stack);
        return;
    }
    sample.thread = (struct event_thread){.comm = "all", .process_comm = "all", .cgroup = ""};
    for (size_t i = 0; i < event->totals.count; i++) {
        sample.weight = event->totals.rows[i]->count;
        sample.stack = stack_of_total(output, event->totals.rows[i]);
        write_sample(output, &sample, true);
    }
}

static void write_in_format(struct output *output, const struct event *event)
{
    bool has_weight = event->kind == EVENT_SAMPLE || event->kind == EVENT_CALL || event->kind == EVENT_TOTALS;
    if (output->format->only_samples && has_weight)
        write_as_samples(output, event);
    else
        output->writer->write(output->writer, event);
}

/* A profile would lose their sums and histograms. */
static bool are_better_as_text(const struct output *output, const struct totals_event *totals)
{
    const struct total *row = totals->count ? totals->rows[0] : NULL;
    return output->options.may_show_table && !output->has_samples && row &&
           (row->key_count || row->amount || totals->to_ns);
}

static void turn_to_text(struct output *output)
{
    struct output_file *file = output->writer->file;
    output->writer->destroy(output->writer);
    output->options.may_show_table = false;
    output->format = format_of(output->options.format = FORMAT_TEXT);
    output->writer = output->format->create(&output->options);
    output->writer->file = file;
    output->writer->write(output->writer, &output->start);
}

/* Text has its own way with a limit. */
static void write_totals(struct output *output, struct event event)
{
    if (are_better_as_text(output, &event.totals))
        turn_to_text(output);
    auto_ptr(rows) spare = rows_create();
    event.totals = rows_limit(spare, &event.totals, output->options.format == FORMAT_TEXT ? 0 : output->options.limit);
    write_in_format(output, &event);
}

static bool output_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct output *output = (struct output *)sink;
    struct output_file *file = output->writer->file;
    if (event->kind == EVENT_START && !output_file_begin(file, error))
        return false;
    if (event->kind == EVENT_START)
        output->start.time_ns = event->time_ns;
    if (event->kind == EVENT_TOTALS)
        write_totals(output, *event);
    else
        write_in_format(output, event);
    output_file_spill(file);
    if (event->kind == EVENT_SUMMARY)
        return output_file_drain(file, error);
    return !(file->failure || event->kind == EVENT_START) || output_file_flush_in_order(file, error);
}

static size_t output_backlog(const struct event_sink *sink)
{
    return output_file_backlog(((const struct output *)sink)->writer->file);
}

static bool output_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct writer *writer = ((struct output *)sink)->writer;
    if (!writer->file->has_begun)
        return true;
    if (writer->flush)
        writer->flush(writer, time_ns);
    return output_file_flush(writer->file, error);
}

static void output_destroy(struct event_sink *sink)
{
    struct output *output = (struct output *)sink;
    output_file_close(output->writer->file);
    output->writer->destroy(output->writer);
    g_clear_pointer(&output->own_stacks, stack_table_destroy);
    g_free(output);
}

static bool check_view(const struct output_options *options, const struct format *format, GError **error)
{
    const struct view_options *view = &options->view;
    if (options->is_diff && !format->can_diff)
        return fail(error, STATUS_USAGE, "%s cannot show a comparison; use top, folded or svg", format->name);
    if (view->is_inverted && !format->can_invert)
        return fail(error, STATUS_USAGE, "%s cannot be inverted; use top, folded, svg, html or speedscope",
                    format->name);
    if (view->is_inverted && options->is_diff && options->format == FORMAT_TOP)
        return fail(error, STATUS_USAGE, "an inverted comparison needs the format folded or svg");
    if ((view->callers || view->annotated) && options->format != FORMAT_TOP)
        return fail(error, STATUS_USAGE, "--%s prints text, not %s; --focus narrows any format to a function",
                    view->callers ? "callers" : "annotate", format->name);
    return true;
}

struct event_sink *output_open(const struct output_options *options, GError **error)
{
    const struct format *format = format_of(options->format);
    if (!check_view(options, format, error))
        return NULL;
    if (options->rotate_ns)
        return rotation_open(options, error);
    unsigned flags =
        format->file_flags | (options->is_live ? OUTPUT_SPOOLED : 0) | (options->must_be_new ? OUTPUT_NEW : 0);
    struct output_file *file = output_file_open(options->path, flags, error);
    if (!file)
        return NULL;
    struct output *output = g_new(struct output, 1);
    *output = (struct output){
        .sink = {output_write, output_flush, output_destroy, output_backlog, NULL},
        .format = format,
        .options = *options,
        .start.kind = EVENT_START,
        .writer = format->create(options),
    };
    output->writer->file = file;
    return &output->sink;
}
