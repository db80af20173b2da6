#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <glob.h>

#include "base/arena.h"
#include "base/clock.h"
#include "capture/reader.h"
#include "output/merge.h"
#include "stream.h"

static void set_up(void)
{
    enter_temporary_folder();
    cr_redirect_stderr();
}

TestSuite(capture, .init = set_up, .fini = leave_temporary_folder);

static GBytes *bytes_of(const char *path)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, FALSE, NULL);
    cr_assert(file);
    return g_bytes_new(g_mapped_file_get_contents(file), g_mapped_file_get_length(file));
}

/* Reports the first `size` bytes of a capture to the file "out". Gives its state, or -1 if it was refused. */
static int replay(GBytes *capture, size_t size, enum output_format format, const struct event_filter *filter)
{
    FILE *input = fmemopen((void *)g_bytes_get_data(capture, NULL), size, "r");
    struct event_sink *output = output_open(&(struct output_options){format, .path = "out"}, NULL);
    auto_ptr(merge) merge = merge_create(filter ? filter : &(struct event_filter){0}, output);
    enum capture_state state;
    bool is_read = capture_replay(input, "input", merge_input(merge), &state, NULL) && merge_finish(merge, NULL);
    output->destroy(output);
    fclose(input);
    return is_read ? (int)state : -1;
}

static GBytes *everything_as(enum output_format format, const char *path)
{
    struct stream stream = stream_begin(&(struct output_options){format, .path = path}, PROFILE_CPU);
    stream_everything(&stream);
    stream_end(&stream);
    return bytes_of(path);
}

Test(capture, every_format_is_the_same_live_and_replayed)
{
    g_autoptr(GBytes) capture = everything_as(FORMAT_CAPTURE, "capture");
    for (enum output_format format = FORMAT_TEXT; format < FORMAT_CAPTURE; format++) {
        g_autoptr(GBytes) live = everything_as(format, "out");
        cr_assert_eq(replay(capture, g_bytes_get_size(capture), format, NULL), CAPTURE_WHOLE);
        g_autoptr(GBytes) replayed = bytes_of("out");
        cr_expect(g_bytes_equal(live, replayed), "format %d", format);
    }
}

/* Few choices, so that calls often differ in one thing alone. */
static struct value *random_values(GRand *random, size_t count, unsigned depth, struct arena *arena)
{
    static const char *const texts[] = {"", "a", "b\xff"};
    static const enum value_kind kinds[] = {VALUE_SIGNED, VALUE_UNSIGNED, VALUE_STRING, VALUE_ENUM, VALUE_STRUCT};
    struct value *values = arena_new(arena, struct value, count);
    for (struct value *value = values; value < values + count; value++) {
        value->kind = kinds[g_rand_int_range(random, 0, G_N_ELEMENTS(kinds))];
        value->name = arena_strdup(arena, g_rand_boolean(random) ? "x" : "y");
        value->bits = g_rand_boolean(random) ? (uint64_t)g_rand_int(random) << 32 : 0;
        if (value->kind == VALUE_STRING || value->kind == VALUE_ENUM) {
            value->text = arena_strdup(arena, texts[g_rand_int_range(random, 0, G_N_ELEMENTS(texts))]);
            value->length = strlen(value->text);
            value->cut = g_rand_boolean(random);
        } else if (value->kind == VALUE_STRUCT && depth) {
            value->member_count = g_rand_int_range(random, 0, 3);
            value->members = random_values(random, value->member_count, depth - 1, arena);
        }
    }
    return values;
}

static GBytes *busy_trace_as(enum output_format format, const char *path, unsigned most_arguments)
{
    struct stream stream = stream_begin(&(struct output_options){format, .path = path}, PROFILE_NONE);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    auto_arena arena = {0};
    for (unsigned i = 0; i < 20000; i++, arena_reset(&arena)) {
        struct event event = {.kind = g_rand_boolean(random) ? EVENT_CALL : EVENT_RETURN};
        struct call_event *call = &event.call;
        event.stack = g_rand_boolean(random) ? stream_stack(&stream, i < 9000 ? "main f" : "main g") : NULL;
        *call = (struct call_event){"app", g_rand_boolean(random) ? "f" : "g", .depth = i % 3};
        call->argument_count = g_rand_int_range(random, 0, (int)most_arguments + 1);
        call->arguments = random_values(random, call->argument_count, 2, &arena);
        call->call_id = g_rand_boolean(random) ? i : 0;
        call->is_inlined = g_rand_boolean(random);
        if (event.kind == EVENT_RETURN)
            call->how = g_rand_int_range(random, RETURN_RETURNED, RETURN_UNWOUND + 1);
        if (event.kind == EVENT_RETURN && call->how == RETURN_RETURNED) {
            call->duration_ns = i % 5;
            call->result_count = g_rand_int_range(random, 0, (int)most_arguments + 1);
            call->results = call->result_count ? random_values(random, call->result_count, 1, &arena) : NULL;
        }
        stream.thread.tid = 11 + i / 5000;
        /* A call that waited for its return's condition is older than the events before it. */
        stream.time_ns -= NS_PER_MS + (i % 7 ? -20000 : 30000);
        stream_write(&stream, event);
        if (i == 15000)
            stream_samples(&stream, "main", 1);
    }
    stream_end(&stream);
    return bytes_of(path);
}

Test(capture, a_busy_trace_is_the_same_live_and_replayed)
{
    for (unsigned most_arguments = 0; most_arguments < 3; most_arguments++) {
        g_autoptr(GBytes) capture = busy_trace_as(FORMAT_CAPTURE, "capture", most_arguments);
        g_autoptr(GBytes) live = busy_trace_as(FORMAT_JSON, "live", most_arguments);
        cr_assert_eq(replay(capture, g_bytes_get_size(capture), FORMAT_JSON, NULL), CAPTURE_WHOLE);
        g_autoptr(GBytes) replayed = bytes_of("out");
        cr_expect(g_bytes_equal(live, replayed), "with up to %u arguments", most_arguments);
    }
}

Test(capture, batched_calls_reach_the_file_at_a_flush)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_CAPTURE, .path = "capture"}, PROFILE_NONE);
    const struct stack *stack = stream_stack(&stream, "f");
    for (unsigned i = 0; i < 3000; i++) {
        stream.time_ns -= NS_PER_MS - 1;
        stream_write(&stream,
                     (struct event){.kind = EVENT_CALL, .stack = stack, .call = {.module = "app", .function = "f"}});
    }
    cr_assert(stream.sink->flush(stream.sink, stream.time_ns, NULL));
    g_autoptr(GBytes) capture = bytes_of("capture");
    cr_expect_eq(replay(capture, g_bytes_get_size(capture), FORMAT_FOLDED, NULL), CAPTURE_TRUNCATED);
    expect_contents("out", "app;f 3000\n");
    stream_end(&stream);
}

Test(capture, cut_anywhere_it_gives_a_prefix_of_its_events)
{
    g_autoptr(GBytes) capture = everything_as(FORMAT_CAPTURE, "capture"), whole = everything_as(FORMAT_JSON, "whole");
    size_t start_size = sizeof(uint32_t) + *(const uint32_t *)g_bytes_get_data(capture, NULL), longest = 0;
    for (size_t size = 1; size < g_bytes_get_size(capture); size += 7) {
        cr_assert_eq(replay(capture, size, FORMAT_JSON, NULL), size < start_size ? -1 : CAPTURE_TRUNCATED);
        if (size < start_size)
            continue;
        g_autofree char *text = contents_of("out");
        const char *summary = strstr(text, "{\"event\":\"summary\"");
        cr_assert(summary && strstr(summary, "cut short") && (size_t)(summary - text) >= longest);
        longest = summary - text;
        cr_assert_arr_eq(text, g_bytes_get_data(whole, NULL), longest);
    }
    cr_expect_gt(longest, g_bytes_get_size(whole) - 100);
}

Test(capture, samples_reach_the_file_without_a_further_event)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_CAPTURE, .path = "capture"}, PROFILE_CPU);
    stream_samples(&stream, "main", 5);
    cr_assert(stream.sink->flush(stream.sink, stream.time_ns + NS_PER_SECOND / 2, NULL));
    g_autoptr(GBytes) capture = bytes_of("capture");
    cr_expect_eq(replay(capture, g_bytes_get_size(capture), FORMAT_FOLDED, NULL), CAPTURE_TRUNCATED);
    expect_contents("out", "app;main 5\n");
    stream_end(&stream);
}

Test(capture, a_name_is_known_by_its_text_and_not_by_where_it_lies)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_CAPTURE, .path = "capture"}, PROFILE_CPU);
    char comm[] = "a";
    stream.thread.process_comm = comm;
    for (const char *next = "abba"; *next; next++) {
        *comm = *next;
        stream_samples(&stream, "f", 1);
    }
    stream_end(&stream);
    g_autoptr(GBytes) capture = bytes_of("capture");
    cr_assert_eq(replay(capture, g_bytes_get_size(capture), FORMAT_FOLDED, NULL), CAPTURE_WHOLE);
    expect_contents("out", "a;f 2\nb;f 2\n");
}

Test(capture, filters)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_CAPTURE, .path = "capture"}, PROFILE_CPU);
    stream_samples(&stream, "f", 4);
    stream.thread = (struct event_thread){20, 21, "io", "db", "/jobs/ab"};
    stream_samples(&stream, "g", 4);
    stream_end(&stream);
    g_autoptr(GBytes) capture = bytes_of("capture");
    g_autoptr(GArray) ids = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(pid_t)), (pid_t[]){10, 21}, 2);
    g_autoptr(GPtrArray) comms = g_ptr_array_new();
    g_ptr_array_add(comms, "work*");
    const struct {
        struct event_filter filter;
        const char *folded;
    } cases[] = {
        {{.pids = ids}, "app;f 4\n"},
        {{.tids = ids}, "db;g 4\n"},
        {{.comms = comms}, "app;f 4\n"},
        {{.cgroup = "/jobs/a"}, "app;f 4\n"},
        {{.cgroup = "/sys/fs/cgroup/jobs/"}, "app;f 4\ndb;g 4\n"},
        {{.from_ns = 3 * NS_PER_MS, .to_ns = 6 * NS_PER_MS}, "app;f 2\ndb;g 1\n"},
        {{.pids = ids, .tids = ids}, ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        cr_assert_eq(replay(capture, g_bytes_get_size(capture), FORMAT_FOLDED, &cases[i].filter), CAPTURE_WHOLE);
        expect_contents("out", cases[i].folded);
    }
}

static void expect_rotated(unsigned keep, const char *const *folded, size_t count)
{
    struct output_options options = {FORMAT_CAPTURE, .path = "run.data", .rotate_ns = 10 * NS_PER_MS, .keep = keep};
    struct stream stream = stream_begin(&options, PROFILE_CPU);
    stream_samples(&stream, "main f", 25);
    stream_end(&stream);
    glob_t files;
    cr_assert_eq(glob("run.*Z.000?.data", 0, NULL, &files), 0);
    cr_assert_eq(files.gl_pathc, count);
    for (size_t i = 0; i < count; i++) {
        g_autoptr(GBytes) capture = bytes_of(files.gl_pathv[i]);
        cr_expect_eq(replay(capture, g_bytes_get_size(capture), FORMAT_FOLDED, NULL), CAPTURE_WHOLE);
        expect_contents("out", folded[i]);
    }
    globfree(&files);
}

Test(capture, rotated_files_stand_alone_and_lose_nothing)
{
    expect_rotated(0, (const char *[]){"app;main;f 9\n", "app;main;f 10\n", "app;main;f 6\n"}, 3);
}

Test(capture, rotation_keeps_the_newest)
{
    expect_rotated(2, (const char *[]){"app;main;f 10\n", "app;main;f 6\n"}, 2);
}

Test(capture, each_rotated_file_counts_its_own_losses)
{
    struct output_options options = {FORMAT_JSON, .path = "run.json", .rotate_ns = 10 * NS_PER_MS};
    struct stream stream = stream_begin(&options, PROFILE_CPU);
    struct event incomplete = {.kind = EVENT_SAMPLE, .stack = stack_table_truncated(stream.stacks), .weight = 1};
    stream_samples(&stream, "main", 8);
    stream_write(&stream, incomplete);
    /* The second incomplete stack is counted before it comes, and is the first of the second file. */
    stream_so_far = (struct summary_event){
        10, 2, 10, &(struct tally){"no rule", 2}, 1, &(struct tally){"cut", 4}, .trouble_count = 1};
    stream_write(&stream, incomplete);
    stream_samples(&stream, "main", 10);
    stream_end(&stream);
    static const char *const summaries[] = {
        "\"events\":9,\"lost\":2,\"stacks\":9,\"incomplete\":{\"no rule\":1},\"troubles\":{\"cut\":4}}\n",
        "\"events\":10,\"lost\":0,\"stacks\":10,\"incomplete\":{\"no rule\":1}}\n",
        "\"events\":1,\"lost\":1}\n",
    };
    glob_t files;
    cr_assert(glob("run.*.json", 0, NULL, &files) == 0 && files.gl_pathc == G_N_ELEMENTS(summaries));
    for (size_t i = 0; i < files.gl_pathc; i++) {
        g_autofree char *text = contents_of(files.gl_pathv[i]);
        cr_expect(g_str_has_suffix(text, summaries[i]), "file %zu ends in %s", i, strrchr(text, '{'));
    }
    globfree(&files);
}
