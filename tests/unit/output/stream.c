#include "stream.h"

#include <criterion/criterion.h>
#include <math.h>

#include "base/clock.h"

static void write_checked(struct stream *stream, const struct event *event)
{
    GError *error = NULL;
    if (!stream->sink->write(stream->sink, event, &error))
        cr_assert_fail("%s", error->message);
}

struct summary_event stream_so_far;

static const struct summary_event *summary_so_far(void *source G_GNUC_UNUSED)
{
    return &stream_so_far;
}

struct stream stream_begin(const struct output_options *options, enum profile_kind profile)
{
    struct stream stream = {
        .sink = output_open(options, NULL),
        .stacks = stack_table_create(),
        .time_ns = STREAM_START_NS,
        .thread = {10, 11, "worker", "app", "/jobs/a"},
    };
    cr_assert(stream.sink);
    struct start_event start = {1700000000 * NS_PER_SECOND, "snag record", profile, NS_PER_MS, .has_returns = true};
    start.summary_so_far = summary_so_far;
    write_checked(&stream, &(struct event){.kind = EVENT_START, .time_ns = stream.time_ns, .start = start});
    return stream;
}

void stream_write(struct stream *stream, struct event event)
{
    event.time_ns = stream->time_ns += NS_PER_MS;
    event.thread = stream->thread;
    stream->events += event_tally(&event);
    write_checked(stream, &event);
}

const struct stack *stream_stack(struct stream *stream, const char *frames)
{
    const struct stack *stack = NULL;
    g_auto(GStrv) names = g_strsplit(frames, " ", -1);
    for (char **name = names; *name; name++) {
        char mark = (*name)[1] == ':' ? **name : '\0';
        struct frame_module module = {.name = mark == 'k' ? "[kernel]" : "app", .path = "/bin/app", .build_id = "ab"};
        struct frame frame = {
            .kind = mark == 'k'   ? FRAME_KERNEL
                    : mark == 'j' ? FRAME_JIT
                                  : FRAME_NATIVE,
            .inlined = mark == 'i',
            .function = *name + (mark ? 2 : 0),
            .module = stack_table_module(stream->stacks, &module),
            .address = 0x401000 + (name - names),
            .module_address = 0x1000 + (name - names),
            .file = mark ? NULL : "app.c",
            .line = mark ? 0 : 7,
        };
        stack = stack_table_push(stream->stacks, stack, stack_table_frame(stream->stacks, &frame));
    }
    return stack;
}

void stream_samples(struct stream *stream, const char *frames, unsigned count)
{
    const struct stack *stack = stream_stack(stream, frames);
    while (count--)
        stream_write(stream, (struct event){.kind = EVENT_SAMPLE, .stack = stack, .weight = 1});
}

static void write_total(struct stream *stream, const struct total *total)
{
    /* A run gives all its totals at one time. */
    stream->time_ns -= NS_PER_MS;
    stream_write(stream, (struct event){.kind = EVENT_TOTALS, .totals = {&total, .count = 1}});
}

void stream_everything(struct stream *stream)
{
    const struct value members[] = {
        {VALUE_FLOAT, .name = "x", .real = 0.1},
        {VALUE_FLOAT, .name = "y", .real = NAN},
        {VALUE_ENUM, .name = "e", .text = "RED"},
        {VALUE_BOOL, .bits = 1},
    };
    const struct value arguments[] = {
        {VALUE_SIGNED, .name = "n", .type_name = "long", .integer = INT64_MIN},
        {VALUE_STRING, true, .name = "s", .text = "a\0\"\xff", .length = 4},
        {VALUE_STRUCT, .name = "p", .members = members, .member_count = G_N_ELEMENTS(members)},
        {VALUE_ARRAY, .name = "a", .members = &members[3], .member_count = 1},
        {VALUE_UNAVAILABLE, .name = "gone"},
        {VALUE_POINTER, .name = "at", .bits = 0x10},
        {VALUE_WORD, .name = "arg6", .integer = -1},
    };
    struct call_event call = {"app", "f", arguments, G_N_ELEMENTS(arguments), .depth = 1, .call_id = 9};
    stream_write(stream, (struct event){.kind = EVENT_CALL, .stack = stream_stack(stream, "main f"), .call = call});
    call.results = &(struct value){VALUE_UNSIGNED, .bits = UINT64_MAX};
    call.result_count = 1;
    call.duration_ns = 1234;
    stream_write(stream, (struct event){.kind = EVENT_RETURN, .call = call});
    stream_samples(stream, "main j:<b>&\"\033[2J;\xff\n i:é k:read", 3);
    stream_write(stream, (struct event){.kind = EVENT_FORGET_STACKS});
    stack_table_destroy(stream->stacks);
    stream->stacks = stack_table_create();
    stream_write(stream,
                 (struct event){.kind = EVENT_SAMPLE, .stack = stream_stack(stream, "\033[2J"), .weight = 1ul << 40});
    stream_write(stream, (struct event){.kind = EVENT_SAMPLE, .weight = 1});
    struct jit_event jit = {JIT_ADDED, JIT_SOURCE_JITDUMP, false, "made", 0x7000, 16, JIT_CALLABLE | JIT_WEAK};
    stream_write(stream, (struct event){.kind = EVENT_JIT, .jit = jit});
    write_total(stream, &(struct total){"app", "f", 5, .inlined_sites = 2});
    const struct histogram_bucket buckets[] = {{512, 1024, 98}, {4096, 8192, 2}};
    write_total(stream, &(struct total){"app", "f", 100, .amount = "duration", .is_duration = true,
                                        .is_histogram = true, .sum = 90000, .buckets = buckets, .bucket_count = 2});
    const struct histogram_bucket around_zero[] = {{INT64_MIN, INT64_MIN / 32 * 31, 3}, {7, 8, 1}};
    write_total(stream, &(struct total){"app", "f", 4, "n < 8", "g", arguments, 2, .amount = "n", .is_histogram = true,
                                        .has_extremes = true, .sum = (__int128)INT64_MIN * 3 + 7, .least = INT64_MIN,
                                        .greatest = 7, .buckets = around_zero, .bucket_count = 2});
}

void stream_end(struct stream *stream)
{
    struct summary_event summary = {stream->events, 3, 0, &(struct tally){"no rule", 2}, 1, NULL, .trouble_count = 0};
    stream_write(stream, (struct event){.kind = EVENT_SUMMARY, .summary = summary});
    stream->sink->destroy(stream->sink);
    stack_table_destroy(stream->stacks);
}

char *contents_of(const char *path)
{
    char *contents = NULL;
    cr_assert(g_file_get_contents(path, &contents, NULL, NULL), "cannot read %s", path);
    return contents;
}

void expect_contents(const char *path, const char *expected)
{
    g_autofree char *contents = contents_of(path);
    cr_expect_str_eq(contents, expected, "%s holds:\n%s", path, contents);
}
