/* The text of `perf script`, which many viewers and scripts read. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "output/append.h"
#include "output/names.h"
#include "output/writer.h"

struct script_writer {
    struct writer writer;
    const char *event_name;
    uint64_t period;
};

static const char *object_of(const struct frame *frame)
{
    if (frame->inlined)
        return "inlined";
    if (frame->kind == FRAME_KERNEL)
        return "[kernel.kallsyms]";
    return *frame->module->path ? frame->module->path : *frame->module->name ? frame->module->name : "[unknown]";
}

static void append_sample(const struct script_writer *script, const struct event *event)
{
    GString *out = script->writer.file->buffer;
    /* A line that begins with a space is a frame, and one that begins with # a comment. */
    const char *comm = event->thread.comm ? event->thread.comm : "";
    append(out, !*comm || *comm == ' ' || *comm == '#' ? "_" : "");
    text_append_printable(out, comm, -1);
    g_string_append_printf(out, " %5d/%-5d ", event->thread.pid, event->thread.tid);
    append_fixed_point(out, event->time_ns / NS_PER_US, 6);
    g_string_append_printf(out, ": %10" PRIu64 " %s: \n", event->weight * script->period, script->event_name);
    for (const struct stack *stack = event->stack; stack; stack = stack->caller) {
        char address[sizeof "\tffffffffffffffff "];
        append_bytes(out, address, g_snprintf(address, sizeof address, "\t%16" PRIx64 " ", stack->frame->address));
        text_append_printable(out, stack->frame->function, -1);
        /* Readers drop one offset, and a function without a symbol has nothing else to tell it from the next. */
        append(out, strstr(stack->frame->function, "+0x") ? "+0x0 (" : " (");
        text_append_printable(out, object_of(stack->frame), -1);
        append(out, ")\n");
    }
    append(out, "\n");
}

static void write_event(struct writer *writer, const struct event *event)
{
    struct script_writer *script = (struct script_writer *)writer;
    if (event->kind == EVENT_START) {
        script->event_name = profile_event_name(event->start.profile);
        script->period = event->start.profile == PROFILE_CPU ? event->start.period_ns : 1;
    } else if (event->kind == EVENT_SAMPLE) {
        append_sample(script, event);
    }
}

struct writer *script_writer_create(const struct output_options *options G_GNUC_UNUSED)
{
    struct script_writer *script = g_new0(struct script_writer, 1);
    script->writer = (struct writer){.write = write_event, .destroy = writer_free};
    return &script->writer;
}
