#include "output/output.h"

#include "output/format.h"
#include "output/rotation.h"

/* One writer and its file. */
struct output {
    struct event_sink sink;
    const struct format *format;
    struct writer *writer;
    struct stack_table *own_stacks; /* for calls and counts that come without one */
    bool is_using_own_stacks;
};

static const struct stack *stack_of_function(struct output *output, const char *module_name, const char *function)
{
    if (!output->own_stacks)
        output->own_stacks = stack_table_create();
    const char *name = module_name ? module_name : "";
    struct frame_module module = {.name = name, .path = name, .build_id = ""};
    struct frame frame = {.function = function, .module = stack_table_module(output->own_stacks, &module)};
    return stack_table_push(output->own_stacks, NULL, stack_table_frame(output->own_stacks, &frame));
}

/* In a profile, a call weighs 1, and a count as much as its calls. */
static void write_as_sample(struct output *output, const struct event *event)
{
    struct event sample = {.kind = EVENT_SAMPLE, .time_ns = event->time_ns, .thread = event->thread};
    if (event->kind == EVENT_SAMPLE) {
        sample = *event;
    } else if (event->kind == EVENT_CALL) {
        sample.weight = 1;
        sample.stack =
            event->stack ? event->stack : stack_of_function(output, event->call.module, event->call.function);
    } else {
        sample.weight = event->count.count;
        sample.thread = (struct event_thread){.comm = "all", .process_comm = "all", .cgroup = ""};
        sample.stack = stack_of_function(output, event->count.module, event->count.function);
    }
    /* The ids of two tables would be taken for each other. */
    bool is_own = sample.stack != event->stack;
    if (is_own != output->is_using_own_stacks)
        output->writer->write(output->writer, &(struct event){.kind = EVENT_FORGET_STACKS});
    output->is_using_own_stacks = is_own;
    output->writer->write(output->writer, &sample);
}

static bool has_weight(const struct event *event)
{
    return event->kind == EVENT_SAMPLE || event->kind == EVENT_CALL || event->kind == EVENT_COUNT ||
           event->kind == EVENT_HISTOGRAM;
}

static bool output_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct output *output = (struct output *)sink;
    struct output_file *file = output->writer->file;
    if (event->kind == EVENT_START && !output_file_begin(file, error))
        return false;
    if (output->format->only_samples && has_weight(event))
        write_as_sample(output, event);
    else
        output->writer->write(output->writer, event);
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

struct event_sink *output_open(const struct output_options *options, GError **error)
{
    const struct format *format = format_of(options->format);
    if (options->is_diff && !format->can_diff) {
        error_set(error, STATUS_USAGE, "%s cannot show a comparison; use top, folded or svg", format->name);
        return NULL;
    }
    if (options->rotate_ns)
        return rotation_open(options, error);
    unsigned flags = format->file_flags | (options->is_live ? OUTPUT_SPOOLED : 0);
    struct output_file *file = output_file_open(options->path, flags, error);
    if (!file)
        return NULL;
    struct output *output = g_new(struct output, 1);
    *output = (struct output){
        .sink = {output_write, output_flush, output_destroy, output_backlog, NULL},
        .format = format,
        .writer = format->create(options),
    };
    output->writer->file = file;
    return &output->sink;
}
