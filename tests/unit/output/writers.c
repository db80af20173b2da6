#include <criterion/criterion.h>
#include <jansson.h>

#include "output/json.h"
#include "output/text.h"
#include "stream.h"

TestSuite(writers, .init = enter_temporary_folder, .fini = leave_temporary_folder);

static void write_everything(enum output_format format)
{
    struct stream stream = stream_begin(&(struct output_options){format, .path = "out"}, PROFILE_CPU);
    stream_everything(&stream);
    stream_end(&stream);
}

Test(writers, text)
{
    write_everything(FORMAT_TEXT);
    g_autofree char *text = contents_of("out");
    const char *expected[] = {
        "  0.001000 worker[11]               -> f(n=-9223372036854775808, s=\"a\\x00\\\"\\xff\"..., p=",
        "p={x = 0.1, y = nan, e = RED, true}, a={true}, gone=?, at=0x10, arg6=-1)\n",
        "            #0  f at app.c:7 (app 0x401001)\n",
        " = 18446744073709551615 <1.23 us>\n",
        "           5           0  f (app, inlined at 2 sites)\n",
        "  mean 900 ns, p50 < 1.02 us, p90 < 1.02 us, p99 < 8.19 us, max < 8.19 us\n",
        "   2.05 us .. 4.10 us          0\n   4.10 us .. 8.19 us          2 #\n",
        "callable,weak,exported    made\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++)
        cr_expect(strstr(text, expected[i]), "no %s in:\n%s", expected[i], text);
}

Test(writers, json)
{
    write_everything(FORMAT_JSON);
    g_autofree char *text = contents_of("out");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    cr_assert_eq(g_strv_length(lines), 13);
    cr_expect_str_eq(lines[1],
                     "{\"event\":\"return\",\"time_ns\":5002000000,\"pid\":10,\"tid\":11,\"comm\":\"worker\","
                     "\"module\":\"app\",\"function\":\"f\",\"args\":{\"n\":-9223372036854775808,"
                     "\"s\":\"a\\u0000\\\"\\ufffd\",\"p\":{\"x\":0.1,\"y\":\"nan\",\"e\":\"RED\",\"#3\":true},"
                     "\"a\":[true],\"gone\":null,\"at\":\"0x10\",\"arg6\":-1},\"call_id\":9,\"depth\":1,"
                     "\"how\":\"returned\",\"value\":18446744073709551615,\"duration_ns\":1234,\"cut\":[\"s\"]}");
    cr_expect_str_eq(lines[11], "{\"event\":\"summary\",\"events\":116,\"lost\":3,\"incomplete\":{\"no rule\":2}}");
}

Test(writers, json_strings_read_back)
{
    for (gunichar character = 0; character < 0x110000; character += character < 0x3000 ? 1 : 257) {
        if (!g_unichar_validate(character))
            continue;
        char bytes[6];
        size_t size = g_unichar_to_utf8(character, bytes);
        g_autoptr(GString) out = g_string_new(NULL);
        json_append_value(out, &(struct value){VALUE_STRING, .text = bytes, .length = size});
        json_t *parsed = json_loads(out->str, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (json_string_length(parsed) != size || memcmp(json_string_value(parsed), bytes, size) != 0)
            cr_assert_fail("U+%04x became %s", character, out->str);
        json_decref(parsed);
    }
}

Test(writers, no_text_format_passes_on_control_characters)
{
    const enum output_format formats[] = {FORMAT_TEXT,   FORMAT_JSON,  FORMAT_TOP,  FORMAT_FOLDED,    FORMAT_SVG,
                                          FORMAT_SCRIPT, FORMAT_TRACE, FORMAT_HTML, FORMAT_SPEEDSCOPE};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        write_everything(formats[i]);
        g_autofree char *text = contents_of("out");
        cr_expect(strstr(text, "[2J") && !strchr(text, '\033') && g_utf8_validate(text, -1, NULL), "format %d",
                  formats[i]);
    }
}

Test(writers, durations)
{
    const struct {
        uint64_t ns;
        const char *text;
    } cases[] = {{0, "0 ns"},         {999, "999 ns"},    {1000, "1.00 us"},      {9996, "10.0 us"},
                 {999999, "1.00 ms"}, {123449, "123 us"}, {1500000000, "1.50 s"}, {7200000000000, "7200 s"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) out = g_string_new(NULL);
        text_append_duration(out, cases[i].ns);
        cr_expect_str_eq(out->str, cases[i].text);
    }
}

Test(writers, folded)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_FOLDED, .path = "out"}, PROFILE_CPU);
    stream_samples(&stream, "main j:a;b i:c k:read", 2);
    stream_samples(&stream, "main", 1);
    stream_write(&stream, (struct event){.kind = EVENT_FORGET_STACKS});
    stack_table_destroy(stream.stacks);
    stream.stacks = stack_table_create();
    stream_samples(&stream, "other", 4);
    stream_samples(&stream, "main", 2);
    stream.thread.process_comm = "worker 12";
    stream_samples(&stream, "", 5);
    stream_end(&stream);
    expect_contents("out", "app;main 3\napp;main;a:b_[j];c_[i];read_[k] 2\napp;other 4\nworker_12 5\n");
}

Test(writers, calls_with_and_without_stacks_stay_apart)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_FOLDED, .path = "out"}, PROFILE_NONE);
    stream_write(
        &stream,
        (struct event){.kind = EVENT_CALL, .stack = stream_stack(&stream, "f"), .call = {"app", .function = "f"}});
    stream_write(&stream, (struct event){.kind = EVENT_CALL, .call = {"app", .function = "g"}});
    stream_end(&stream);
    expect_contents("out", "app;f 1\napp;g 1\n");
}

Test(writers, top_counts_recursion_once)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_TOP, .path = "out"}, PROFILE_CPU);
    stream_samples(&stream, "main f g f", 3);
    stream_samples(&stream, "main i:g", 1);
    stream_end(&stream);
    expect_contents("out", "# 4 samples\n"
                           "  SELF%   SELF   TOTAL%  TOTAL  MODULE  FUNCTION\n"
                           " 75.00%      3   75.00%      3  app     f\n"
                           " 25.00%      1  100.00%      4  app     g\n"
                           "  0.00%      0  100.00%      4  app     main\n");
}

Test(writers, diff_compares_shares)
{
    struct output_options options = {FORMAT_TOP, .path = "out", .is_diff = true};
    struct stream stream = stream_begin(&options, PROFILE_CPU);
    stream_samples(&stream, "main gone", 1);
    stream_samples(&stream, "main f", 1);
    stream_write(&stream, (struct event){.kind = EVENT_SUMMARY});
    stream_write(&stream, (struct event){.kind = EVENT_START, .start.profile = PROFILE_CPU});
    stream_samples(&stream, "main f", 3);
    stream_samples(&stream, "main new", 1);
    stream_end(&stream);
    expect_contents("out", "# old: 2 samples, new: 4 samples\n"
                           "   SELF      OLD      NEW    TOTAL      OLD      NEW  FUNCTION\n"
                           " -50.00   50.00%    0.00%   -50.00   50.00%    0.00%  gone\n"
                           " +25.00   50.00%   75.00%   +25.00   50.00%   75.00%  f\n"
                           " +25.00    0.00%   25.00%   +25.00    0.00%   25.00%  new\n"
                           "  +0.00    0.00%    0.00%    +0.00  100.00%  100.00%  main\n");
}

Test(writers, a_slice_whose_return_was_lost_closes_with_its_caller)
{
    struct stream stream = stream_begin(&(struct output_options){FORMAT_TRACE, .path = "out"}, PROFILE_NONE);
    stream_write(&stream, (struct event){.kind = EVENT_CALL, .call = {"app", "outer", .call_id = 1}});
    stream_write(&stream, (struct event){.kind = EVENT_CALL, .call = {"app", "inner", .call_id = 2}});
    stream_write(&stream, (struct event){.kind = EVENT_RETURN, .call = {"app", "outer", .call_id = 1}});
    stream_end(&stream);
    g_autofree char *text = contents_of("out");
    cr_expect(strstr(text, "\"inner\",\"pid\":10,\"tid\":11,\"cat\":\"app\",\"ts\":2000.000,\"dur\":1000.000"));
    cr_expect(strstr(text, "\"outer\",\"pid\":10,\"tid\":11,\"cat\":\"app\",\"ts\":1000.000,\"dur\":2000.000"));
}

Test(writers, a_name_picks_the_format)
{
    cr_expect_eq(output_format_of_path("a/flame.SVG", FORMAT_TOP), FORMAT_SVG);
    cr_expect_eq(output_format_of_path("a/perf.data", FORMAT_TOP), FORMAT_PERF);
    cr_expect_eq(output_format_of_path("x.trace.json", FORMAT_TOP), FORMAT_TRACE);
    cr_expect_eq(output_format_of_path("x.pb.gz", FORMAT_TOP), FORMAT_PPROF);
    cr_expect_eq(output_format_of_path("x.svg.data", FORMAT_CAPTURE), FORMAT_CAPTURE);
    cr_expect_eq(output_format_of_path(NULL, FORMAT_TOP), FORMAT_TOP);
}
