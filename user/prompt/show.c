#include "prompt/show.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "capture/wire_value.h"
#include "output/json.h"
#include "output/text.h"
#include "service/inquiries.h"

enum {
    MAX_SOURCE_SIZE = 64 << 20,
    MAX_SOURCE_COLUMNS = 400,
};

void show_note(struct debugger *debugger, const char *format, ...)
{
    if (debugger->json)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    text_append_printable(debugger->out->buffer, line, -1);
    append(debugger->out->buffer, "\n");
}

static void append_source_line(GString *out, const char *line, size_t length)
{
    g_autofree char *copy = g_strchomp(g_strndup(line, MIN(length, MAX_SOURCE_COLUMNS)));
    g_auto(GStrv) parts = g_strsplit(copy, "\t", -1);
    for (char **part = parts; *part; part++) {
        append(out, part == parts ? "" : "\t");
        text_append_printable(out, *part, -1);
    }
    append(out, length > MAX_SOURCE_COLUMNS ? "...\n" : "\n");
}

bool show_source(struct debugger *debugger, const struct rpc_frame *frame, unsigned radius, GError **error)
{
    if (!frame->file || !frame->line)
        return fail(error, STATUS_NOT_FOUND, "this frame has no line information; build with -g");
    /* The target chose the path, and merely opening a device or a pipe can act or block. */
    struct stat file;
    g_autofree char *text = NULL;
    size_t size;
    if (stat(frame->file, &file) != 0 || !S_ISREG(file.st_mode) || !file.st_size || file.st_size > MAX_SOURCE_SIZE ||
        !g_file_get_contents(frame->file, &text, &size, NULL))
        return fail(error, STATUS_NOT_FOUND, "cannot read the source file %s", frame->file);
    if (debugger->json)
        return true;

    GString *out = debugger->out->buffer;
    const char *line = text, *end = text + size;
    uint64_t number = 1;
    for (; line < end && number <= (uint64_t)frame->line + radius; number++) {
        const char *next = memchr(line, '\n', end - line) ?: end;
        if (number + radius >= frame->line) {
            g_string_append_printf(out, "%s%" PRIu64 "\t", !radius ? "" : number == frame->line ? "> " : "  ", number);
            append_source_line(out, line, next - line);
        }
        line = next + 1;
    }
    return number > frame->line ||
           fail(error, STATUS_OUT_OF_RANGE, "%s has %" PRIu64 " lines", frame->file, number - 1);
}

/* The frames come innermost first. */
static const struct stack *stack_from_wire(const struct rpc_frame *frames, size_t count, struct arena *arena)
{
    const struct stack *stack = NULL;
    for (size_t depth = 1; depth <= count; depth++) {
        const struct rpc_frame *wire = &frames[count - depth];
        struct frame_module module = {.name = wire->module ?: "", .path = "", .build_id = ""};
        struct frame frame = {
            .kind = wire->kind <= FRAME_TRUNCATED ? (enum frame_kind)wire->kind : FRAME_NATIVE,
            .inlined = wire->inlined,
            .function = wire->function ?: "",
            .module = arena_copy(arena, &module, sizeof(module)),
            .address = wire->address,
            .file = wire->file,
            .line = wire->line,
            .language = wire->language <= LANGUAGE_JAVASCRIPT ? wire->language : LANGUAGE_NONE,
        };
        struct stack node = {.depth = depth, .frame = arena_copy(arena, &frame, sizeof(frame)), .caller = stack};
        stack = arena_copy(arena, &node, sizeof(node));
    }
    return stack;
}

static void append_json_thread(GString *out, const struct rpc_invocation *thread)
{
    json_append_thread(out, &(struct event_thread){.pid = thread->pid, .tid = thread->tid, .comm = thread->comm});
}

static void append_json_stop(GString *out, const struct stop *stop, const struct value *arguments,
                             const struct value *cause, const struct stack *stack)
{
    json_begin_event(out, "stop");
    json_append_string(json_key(out, "reason"), stop->reason);
    if (stop->breakpoint_id)
        append_unsigned(json_key(out, "breakpoint"), stop->breakpoint_id);
    else
        append(json_key(out, "breakpoint"), "null");
    append_json_thread(out, stop->thread);
    json_append_string(json_key(out, "function"), stack ? stack->frame->function : NULL);
    json_append_members(json_key(out, "args"), arguments, stop->argument_count);
    if (cause)
        json_append_members(json_key(out, "cause"), cause, stop->cause_count);
    json_append_stack(json_key(out, "stack"), stack);
    json_end_event(out);
}

/* What a signal lacks is left out. */
static void append_cause(GString *out, const struct stop *stop, const struct value *cause, struct arena *arena)
{
    bool is_signal = cause_signal(stop->cause, stop->cause_count);
    struct value *known = arena_new(arena, struct value, stop->cause_count);
    size_t count = 0;
    for (size_t i = is_signal; i < stop->cause_count; i++) {
        if (!is_signal || cause[i].kind != VALUE_UNAVAILABLE)
            known[count++] = cause[i];
    }
    if (is_signal)
        text_append_value(out, cause);
    append(out, " ");
    text_append_arguments(out, known, count);
}

static void show_arrival(struct debugger *debugger, const struct stop *stop)
{
    auto_arena arena = {0};
    GString *out = debugger->out->buffer;
    const struct rpc_invocation *thread = stop->thread;
    const struct value *arguments = values_from_wire(stop->arguments, stop->argument_count, &arena);
    const struct stack *stack = stack_from_wire(thread->frames, thread->frames_count, &arena);
    const struct value *cause = values_from_wire(stop->cause, stop->cause_count, &arena);
    if (debugger->json) {
        append_json_stop(out, stop, arguments, cause, stack);
        return;
    }
    g_string_append_printf(out, "Thread %d ", thread->tid);
    if (g_str_equal(stop->reason, "signal"))
        append(out, "received ");
    else if (stop->breakpoint_id)
        g_string_append_printf(out, "hit breakpoint %" PRIu64, stop->breakpoint_id);
    else
        append(out, strcmp(stop->reason, "step") == 0 ? "stepped" : "is suspended");
    if (cause)
        append_cause(out, stop, cause, &arena);
    if (!stack) {
        append(out, "\n");
        return;
    }
    const struct frame *frame = stack->frame;
    append(out, ": ");
    text_append_function(out, frame->function, frame->kind, debugger->out->colour);
    text_append_arguments(out, arguments, stop->argument_count);
    if (frame->file)
        show_note(debugger, " at %s:%u", frame->file, frame->line);
    else
        show_note(debugger, " at %#" PRIx64 " in %s", frame->address, frame->module->name);
    show_source(debugger, thread->frames, 0, NULL);
}

void show_stop(struct debugger *debugger, const struct stop *stop)
{
    struct stop shown = *stop;
    if (cause_signal(stop->cause, stop->cause_count))
        shown.reason = "signal";
    if (stop->breakpoint_id > G_MAXINT64)
        shown.breakpoint_id = 0;
    debugger->stop_count++;
    show_arrival(debugger, &shown);
    if (stop->thread->tid == debugger->tid)
        show_displays(debugger, (struct rpc_evaluate){.invocation_id = stop->thread->invocation_id});
}

void show_stack(struct debugger *debugger, const struct rpc_invocation *thread, size_t max_frames)
{
    auto_arena arena = {0};
    GString *out = debugger->out->buffer;
    const struct stack *stack = stack_from_wire(thread->frames, MIN(thread->frames_count, max_frames), &arena);
    if (debugger->json) {
        json_begin_event(out, "stack");
        append_json_thread(out, thread);
        json_append_stack(json_key(out, "stack"), stack);
        json_end_event(out);
        return;
    }
    text_append_stack(out, stack, 0, false, debugger->out->colour);
    if (thread->frames_count > max_frames)
        show_note(debugger, "(%zu more)", thread->frames_count - max_frames);
}

void show_frame(struct debugger *debugger, const struct rpc_invocation *thread, uint32_t index)
{
    auto_arena arena = {0};
    GString *out = debugger->out->buffer;
    const struct rpc_frame *frame = &thread->frames[index];
    if (debugger->json) {
        json_begin_event(out, "frame");
        append_json_thread(out, thread);
        append_unsigned(json_key(out, "index"), index);
        json_append_string(json_key(out, "function"), frame->function);
        json_append_string(json_key(out, "module"), frame->module);
        json_append_address(json_key(out, "address"), frame->address);
        if (frame->file) {
            json_append_string(json_key(out, "file"), frame->file);
            append_unsigned(json_key(out, "line"), frame->line);
        }
        json_end_event(out);
        return;
    }
    g_string_append_printf(out, "#%-2u ", index);
    text_append_frame(out, stack_from_wire(frame, 1, &arena)->frame, debugger->out->colour);
    append(out, "\n");
    show_source(debugger, frame, 0, NULL);
}

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

void show_breakpoint(struct debugger *debugger, const struct rpc_breakpoint *breakpoint)
{
    GString *out = debugger->out->buffer;
    bool pending = !breakpoint->context_ids_count && !breakpoint->disabled;
    if (!debugger->json) {
        g_autofree char *hits =
            g_strdup_printf(", hit %" PRIu64 " time%s", breakpoint->hit_count, breakpoint->hit_count == 1 ? "" : "s");
        g_autofree char *ignored = g_strdup_printf(", ignores %" PRIu64 " more", breakpoint->ignore_count);
        show_note(debugger, "Breakpoint %" PRIu64 ": %s%s%s%s%s%s", breakpoint->breakpoint_id, breakpoint->probe ?: "",
                  breakpoint->logs ? ", logs" : "", breakpoint->one_shot ? ", once" : "",
                  breakpoint->disabled ? ", disabled"
                  : pending            ? ", pending"
                                       : "",
                  breakpoint->hit_count ? hits : "", breakpoint->ignore_count ? ignored : "");
        return;
    }
    json_begin_event(out, "breakpoint");
    append_unsigned(json_key(out, "breakpoint"), breakpoint->breakpoint_id);
    json_append_string(json_key(out, "probe"), breakpoint->probe);
    append(json_key(out, "pending"), json_bool(pending));
    append(json_key(out, "one_shot"), json_bool(breakpoint->one_shot));
    append(json_key(out, "enabled"), json_bool(!breakpoint->disabled));
    append_unsigned(json_key(out, "hits"), breakpoint->hit_count);
    append_unsigned(json_key(out, "ignore_count"), breakpoint->ignore_count);
    json_end_event(out);
}

void show_thread(struct debugger *debugger, const struct rpc_invocation *thread)
{
    GString *out = debugger->out->buffer;
    const char *function = thread->frames_count ? thread->frames[0].function : NULL;
    const char *state = thread->frames_count ? "stopped" : thread->suspension_depth ? "suspending" : "running";
    if (!debugger->json) {
        show_note(debugger, "%c %-7d %-15s %s%s%s", thread->tid == debugger->tid ? '*' : ' ', thread->tid,
                  thread->comm ?: "", state, function ? " in " : "", function ?: "");
        return;
    }
    json_begin_event(out, "thread");
    append_json_thread(out, thread);
    json_append_string(json_key(out, "state"), state);
    append_unsigned(json_key(out, "suspensions"), thread->suspension_depth);
    json_append_string(json_key(out, "function"), function);
    json_end_event(out);
}

void show_thread_heading(struct debugger *debugger, const struct rpc_invocation *thread)
{
    if (debugger->json)
        show_thread(debugger, thread);
    show_note(debugger, "%s", "");
    show_note(debugger, "Thread %d (%s):", thread->tid, thread->comm ?: "");
}

void show_context(struct debugger *debugger, const struct rpc_context *context)
{
    GString *out = debugger->out->buffer;
    if (!debugger->json) {
        show_note(debugger, "Context %" PRIu64 ": process %d, %s, %zu modules", context->context_id, context->pid,
                  context->comm ?: "", context->modules_count);
        return;
    }
    json_begin_event(out, "context");
    append_unsigned(json_key(out, "context"), context->context_id);
    append_signed(json_key(out, "pid"), context->pid);
    json_append_string(json_key(out, "comm"), context->comm);
    json_end_event(out);
}

void show_module(struct debugger *debugger, pid_t pid, const struct rpc_module *module)
{
    GString *out = debugger->out->buffer;
    if (!debugger->json) {
        show_note(debugger, "%-7d %#14" PRIx64 " %#14" PRIx64 " %s", pid, module->start, module->end,
                  module->path ?: "");
        return;
    }
    json_begin_event(out, "module");
    append_signed(json_key(out, "pid"), pid);
    json_append_string(json_key(out, "module"), module->name);
    json_append_string(json_key(out, "path"), module->path);
    json_append_string(json_key(out, "build_id"), module->build_id);
    json_append_address(json_key(out, "start"), module->start);
    json_append_address(json_key(out, "end"), module->end);
    json_end_event(out);
}

void show_end(struct debugger *debugger, const struct rpc_targets_ended *end)
{
    GString *out = debugger->out->buffer;
    if (debugger->json) {
        json_begin_event(out, "exit");
        if (end->launched)
            append_signed(json_key(out, "status"), end->exit_status);
        json_end_event(out);
    } else if (end->launched) {
        show_note(debugger, "The command exited with status %d", end->exit_status);
    } else {
        show_note(debugger, "The target has ended");
    }
}

void show_profile(struct debugger *debugger, const char *path, uint64_t samples)
{
    GString *out = debugger->out->buffer;
    if (!debugger->json) {
        show_note(debugger, "Wrote %" PRIu64 " samples to %s", samples, path);
        return;
    }
    json_begin_event(out, "profile");
    json_append_string(json_key(out, "path"), path);
    append_unsigned(json_key(out, "samples"), samples);
    json_end_event(out);
}

void show_summary(struct debugger *debugger, uint64_t lost)
{
    GString *out = debugger->out->buffer;
    if (!debugger->json)
        return;
    json_begin_event(out, "summary");
    append_unsigned(json_key(out, "events"), debugger->stop_count);
    append_unsigned(json_key(out, "lost"), lost);
    json_end_event(out);
}
