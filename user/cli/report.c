#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "capture/reader.h"
#include "cli/command.h"
#include "output/merge.h"
#include "output/output.h"

extern const struct command report_command;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

#define USUAL_LEAST_PERCENT 1.0

struct report {
    struct output_options output;
    struct event_filter filter;
    char **inputs;
    int input_count;
    bool met_damage;
};

static void report_deinit(struct report *report)
{
    g_clear_pointer(&report->filter.pids, g_array_unref);
    g_clear_pointer(&report->filter.tids, g_array_unref);
    g_clear_pointer(&report->filter.comms, g_ptr_array_unref);
    g_clear_pointer(&report->filter.frames.focused, g_ptr_array_unref);
    g_clear_pointer(&report->filter.frames.ignored, g_ptr_array_unref);
}

static bool option_start(const char *text, void *destination, GError **error)
{
    bool is_zero = *text == '0' && !text[strspn(text, "0.")];
    return is_zero || option_seconds(text, destination, error);
}

static bool option_regexes(const char *text, void *destination, GError **error)
{
    GPtrArray **regexes = destination;
    g_autoptr(GError) mistake = NULL;
    if (!*text || !g_utf8_validate(text, -1, NULL))
        return fail(error, STATUS_USAGE, "the regular expression is %s", *text ? "not UTF-8" : "empty");
    GRegex *regex = g_regex_new(text, 0, 0, &mistake);
    if (!regex)
        return fail(error, STATUS_USAGE, "%s; \\Q before a name takes it as it is", mistake->message);
    if (!*regexes)
        *regexes = g_ptr_array_new_with_free_func((GDestroyNotify)g_regex_unref);
    g_ptr_array_add(*regexes, regex);
    return true;
}

static bool option_percent(const char *text, void *destination, GError **error)
{
    char *end;
    double percent = g_ascii_strtod(text, &end);
    if (end == text || (*end && strcmp(end, "%") != 0) || !(percent >= 0 && percent <= 100))
        return fail(error, STATUS_USAGE, "'%s' is not a number from 0 to 100", text);
    *(double *)destination = percent;
    return true;
}

static bool settle_view(struct output_options *output, GError **error)
{
    struct view_options *view = &output->view;
    if (view->is_inverted + !!view->callers + !!view->annotated > 1)
        return fail(error, STATUS_USAGE, "--invert, --callers and --annotate are different views; choose one");
    if ((view->callers || view->annotated) && output->is_diff)
        return fail(error, STATUS_USAGE,
                    "--callers and --annotate show one profile; --diff can be narrowed by --focus");
    if (view->annotated && output->by_thread)
        return fail(error, STATUS_USAGE, "--annotate adds up all threads; choose one with --tid");
    bool is_text_tree = (view->callers || view->is_inverted) && output->format == FORMAT_TOP;
    if (view->least_percent >= 0 && !is_text_tree)
        return fail(error, STATUS_USAGE, "--min-percent is for the trees that --callers and --invert print");
    if (view->least_percent < 0)
        view->least_percent = USUAL_LEAST_PERCENT;
    if (is_text_tree || view->annotated)
        output->may_show_table = false;
    return true;
}

static bool parse(struct report *report, int argc, char **argv, GError **error)
{
    static char *default_inputs[] = {DEFAULT_CAPTURE};
    const char *format = NULL;
    struct view_options *view = &report->output.view;
    struct frame_rules *frames = &report->filter.frames;
    view->least_percent = -1;
    const struct option_spec options[] = {
        {"format", 0, "FORMAT", option_string, &format,
         "top (the default), html, svg, folded, speedscope, perf, script, pprof, trace, json, text or capture"},
        {"output", 'o', "FILE", option_string, &report->output.path, "write there; the name can pick the format"},
        {"pid", 'p', "PID[,PID]", option_ids, &report->filter.pids, "only these processes"},
        {"tid", 't', "TID[,TID]", option_ids, &report->filter.tids, "only these threads"},
        {"comm", 0, "GLOB", option_strings, &report->filter.comms, "only threads or processes of this name"},
        {"cgroup", 0, "PATH", option_string, &report->filter.cgroup, "only this cgroup and those below it"},
        {"from", 0, "SECONDS", option_start, &report->filter.from_ns, "only from this long after the start"},
        {"to", 0, "SECONDS", option_seconds, &report->filter.to_ns, "only up to this long after the start"},
        {"focus", 0, "REGEX", option_regexes, &frames->focused, "only stacks with a function that matches"},
        {"ignore", 0, "REGEX", option_regexes, &frames->ignored, "only stacks without one"},
        {"no-kernel", 0, NULL, option_flag, &frames->drops_kernel,
         "leave out the kernel's frames, but not their weight"},
        {"callers", 0, "FUNCTION", option_string, &view->callers, "show who calls it, and what it calls"},
        {"invert", 0, NULL, option_flag, &view->is_inverted, "swap roots and leaves"},
        {"min-percent", 0, "N", option_percent, &view->least_percent,
         "of those two trees, only branches this large (1)"},
        {"annotate", 0, "FUNCTION", option_string, &view->annotated, "show its weight by source line"},
        {"by-thread", 0, NULL, option_flag, &report->output.by_thread,
         "keep threads apart in top, html, svg and folded"},
        ALL_FRAMES_OPTION(report->output.all_frames),
        {"intervals", 0, NULL, option_flag, &report->filter.keeps_intervals,
         "show totals by interval, as they were taken"},
        {"limit", 0, "N", option_count, &report->output.limit, "of totals, the N largest rows, and one for the rest"},
        {"diff", 0, NULL, option_flag, &report->output.is_diff, "compare two captures, OLD and NEW"},
        {0},
    };
    struct operands operands;
    if (!command_parse(&report_command, options, argc, argv, &operands, error))
        return false;
    if (operands.command)
        return fail(error, STATUS_USAGE, "report reads captures and runs nothing; snag record -- COMMAND makes one");
    report->inputs = operands.count ? operands.words : default_inputs;
    report->input_count = MAX(operands.count, 1);
    if (report->output.is_diff && operands.count != 2)
        return fail(error, STATUS_USAGE, "--diff takes two captures: snag report --diff OLD NEW");
    if (report->output.is_diff && report->output.by_thread)
        return fail(error, STATUS_USAGE, "two runs have no threads in common; use --diff without --by-thread");
    if (report->filter.to_ns && report->filter.to_ns <= report->filter.from_ns)
        return fail(error, STATUS_USAGE, "--to must be later than --from");
    report->output.format = output_format_of_path(report->output.path, FORMAT_TOP);
    report->output.may_show_table = !format && !report->output.is_diff && report->output.format == FORMAT_TOP;
    if (format && !output_format_of_name(format, &report->output.format, error))
        return false;
    report->filter.has_one_clock = report->output.format == FORMAT_HTML;
    return settle_view(&report->output, error);
}

/* Before the output is touched. */
static bool check_input(const char *path, const char *output_path, GError **error)
{
    bool is_stdin = !strcmp(path, "-");
    struct stat input, output;
    if (is_stdin && isatty(STDIN_FILENO))
        return fail(error, STATUS_USAGE, "stdin is a terminal; pipe a capture in, or name one");
    if ((is_stdin ? fstat(STDIN_FILENO, &input) : stat(path, &input)) != 0) {
        if (errno == ENOENT)
            return fail(error, STATUS_NOT_FOUND, "there is no capture %s; snag record makes one", path);
        return fail_errno(error, "cannot read %s", path);
    }
    if (output_path && stat(output_path, &output) == 0 && S_ISREG(output.st_mode) && input.st_dev == output.st_dev &&
        input.st_ino == output.st_ino)
        return fail(error, STATUS_USAGE, "-o %s would overwrite the capture being read; choose another name",
                    output_path);
    return true;
}

static void wait_for_the_end(int number G_GNUC_UNUSED)
{
}

static bool replay(struct report *report, const char *path, struct merge *merge, GError **error)
{
    bool is_stdin = !strcmp(path, "-");
    g_autoptr(FILE) file = is_stdin ? NULL : fopen(path, "rbe");
    if (!is_stdin && !file)
        return fail_errno(error, "cannot read %s", path);
    /* Ctrl-C reaches both ends of `snag record -o - | snag report -`, and the first is meant for the recorder. */
    if (is_stdin && lseek(STDIN_FILENO, 0, SEEK_CUR) < 0)
        sigaction(SIGINT, &(struct sigaction){.sa_handler = wait_for_the_end, .sa_flags = SA_RESTART | SA_RESETHAND},
                  NULL);
    enum capture_state state;
    if (!capture_replay(is_stdin ? stdin : file, is_stdin ? "stdin" : path, merge_input(merge), &state, error))
        return false;
    report->met_damage |= state == CAPTURE_DAMAGED;
    return true;
}

static bool write_report(struct report *report, struct event_sink *output, GError **error)
{
    auto_ptr(merge) merge = merge_create(&report->filter, output);
    for (int i = 0; i < report->input_count; i++) {
        if (!replay(report, report->inputs[i], merge, error))
            return false;
        bool is_last = i == report->input_count - 1;
        if (!is_last && !report->output.is_diff)
            continue;
        const struct summary_event *summary = merge_finish(merge, error);
        if (!summary)
            return false;
        if (!summary->events && (report->filter.frames.focused || report->filter.frames.ignored))
            log_note("no stack is left by --focus and --ignore, which are matched against the names of functions");
        output_log_summary(summary, merge_profile(merge) == PROFILE_NONE ? "events" : "samples",
                           is_last ? report->output.path : NULL);
    }
    return true;
}

static int run(int argc, char **argv, GError **error)
{
    __attribute__((cleanup(report_deinit))) struct report report = {0};
    if (!parse(&report, argc, argv, error))
        return EXIT_FAILURE;
    for (int i = 0; i < report.input_count; i++) {
        if (!check_input(report.inputs[i], report.output.path, error))
            return EXIT_FAILURE;
    }
    auto_ptr(event_sink) output = output_open(&report.output, error);
    return output && write_report(&report, output, error) && !report.met_damage ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command report_command = {
    .name = "report",
    .arguments = "[FILE...]",
    .summary = "turn a capture into something to read",
    .details = "FILE is " DEFAULT_CAPTURE " unless given, and - is stdin. Several captures are added up.\n"
               "These names for -o pick a format: *.html, *.svg, *.folded, *.speedscope.json, perf.data or *.perf,\n"
               "*.pb.gz, *.trace.json.\n\n"
               "examples:\n"
               "  snag report | head -20\n"
               "  snag report -o profile.html\n"
               "  snag report --callers malloc --ignore '^gc_'\n"
               "  snag report -o flame.svg --comm 'worker*' --from 10 --to 20\n"
               "  snag report --diff before.data after.data -o change.svg\n"
               "  ssh host snag record -a -d 10 -o - | snag report -\n",
    .run = run,
};
