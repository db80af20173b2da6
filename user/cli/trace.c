#include <stdlib.h>

#include "cli/question_options.h"
#include "cli/target_run.h"
#include "output/output.h"

extern const struct command trace_command;

struct trace_options {
    struct probe_options probes;
    struct question_options asked;
    bool json, all_frames;
    unsigned limit;
    const char *output, *capture;
};

static void trace_options_deinit(struct trace_options *options)
{
    question_options_deinit(&options->asked);
    g_clear_pointer(&options->probes.until, g_ptr_array_unref);
}

static bool are_system_calls(const struct operands *operands)
{
    for (int i = 0; i < operands->count; i++) {
        auto_ptr(probe_spec) spec = probe_spec_parse(operands->words[i], NULL);
        if (!spec || spec->kind != PROBE_SYSTEM_CALL)
            return false;
    }
    return true;
}

static bool choose_action(struct trace_options *options, const struct operands *operands, GError **error)
{
    if (!operands->count)
        return fail(error, STATUS_USAGE, "no probe; name a function, as in: snag trace malloc -p PID");
    /* As with strace -c, a count of system calls has their errors and their time. */
    struct question *question = &options->asked.question;
    if (options->asked.count && !question_has_groups(question) && are_system_calls(operands))
        question->amount = expr_parse("duration", NULL);
    if (!question_options_apply(&options->asked, &options->probes, error))
        return false;
    return !options->limit || options->probes.request.action != BREAKPOINT_LOG ||
           fail(error, STATUS_USAGE, "--limit is for the rows of totals; add --count, --by, --sum or --hist");
}

/* With -w alone, the capture is the only output. */
static struct event_sink *open_outputs(const struct trace_options *options, GError **error)
{
    struct output_options lines = {.format = options->json ? FORMAT_JSON : FORMAT_TEXT,
                                   .path = options->output,
                                   .is_live = true,
                                   .all_frames = options->all_frames,
                                   .limit = options->limit};
    if (!options->capture)
        return output_open(&lines, error);
    auto_ptr(event_sink) capture = output_open(
        &(struct output_options){.format = FORMAT_CAPTURE, .path = options->capture, .is_live = true}, error);
    if (!capture || !(options->output || options->json))
        return g_steal_pointer(&capture);
    struct event_sink *shown = output_open(&lines, error);
    return shown ? output_tee(shown, g_steal_pointer(&capture)) : NULL;
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    __attribute__((cleanup(trace_options_deinit))) struct trace_options options = {0};
    question_init(&options.asked.question);
    struct probe_request *request = &options.probes.request;
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        {"returns", 'r', NULL, option_flag, &request->plan.returns, "also returns, with values and durations"},
        {"fast-returns", 0, NULL, option_flag, &request->plan.fast_returns,
         "use uretprobes: often cheaper, but an exception through one kills"},
        {"print", 0, "[NAME=]EXPR,...", option_expressions, options.asked.question.prints,
         "show these in place of the arguments"},
        RAW_OPTION,
        {"count", 0, NULL, option_flag, &options.asked.count, "only count calls, in the kernel"},
        {"sum", 0, "EXPR", option_sum, &options.asked, "the sum, least, mean and greatest of a value"},
        {"hist", 0, "[=EXPR]", option_histogram, &options.asked, "a histogram of durations, or of a value"},
        {"by", 0, "EXPR,...", option_expressions, options.asked.question.keys, "a row or a histogram for each value"},
        {"until", 0, "PROBE", option_strings, &options.probes.until,
         "time a span from PROBE to this one, on one thread"},
        {"match", 0, "EXPR[,EXPR]", option_match, &options.asked, "pair a span's ends by this value instead"},
        {"interval", 0, "SECONDS", option_seconds, &options.probes.interval_ns,
         "print the totals this often, and start afresh"},
        {"limit", 0, "N", option_count, &options.limit, "the N largest rows, and one for the rest"},
        {"stack", 0, NULL, option_flag, &request->stack, "the stack of each call"},
        ALL_FRAMES_OPTION(options.all_frames),
        PROBE_OPTIONS(options.probes),
        {"json", 0, NULL, option_flag, &options.json, "one JSON object a line"},
        {"output", 'o', "FILE", option_string, &options.output, "write there instead of stdout"},
        {"write", 'w', "FILE", option_string, &options.capture, "write a capture, for snag report"},
        {0},
    };
    struct operands operands;
    if (!command_parse(&trace_command, specs, argc, argv, &operands, error) ||
        !choose_action(&options, &operands, error) || !target_check(&target, &operands, error))
        return EXIT_FAILURE;

    auto_ptr(event_sink) sink = open_outputs(&options, error);
    auto_ptr(engine) engine = sink ? probe_options_open(&options.probes, &target, (struct engine_options){0},
                                                        operands.words, operands.count, error)
                                   : NULL;
    if (!engine)
        return EXIT_FAILURE;
    int status = target_run(&target, engine, sink, (struct start_event){.has_returns = options.probes.has_ends}, error);
    if (!*error)
        output_log_summary(engine_summary(engine), "events", options.capture);
    return status;
}

const struct command trace_command = {
    .name = "trace",
    .arguments = "PROBE... TARGET",
    .summary = "log, count, add up or time calls",
    .details = "PROBE is one of these, and 'if CONDITION' may follow. Most names may be globs.\n"
               "  [MODULE:]FUNCTION            [MODULE:]FILE:LINE     usdt:[MODULE:]PROVIDER:NAME\n"
               "  jit:FUNCTION                 py:MODULE.FUNCTION     watch:EXPR, rwatch:EXPR\n"
               "  syscall:NAME                 signal:NAME|fatal      tracepoint:NAME\n"
               "\n"
               "examples:\n"
               "  snag trace --count 'parse_*' -p 1234\n"
               "  snag trace --stack 'libc:malloc if arg0 > 4096' -- ./server\n"
               "  snag trace -r 'read_config if duration > 1000000' -p 1234\n"
               "  snag trace -r 'syscall:openat if errno' -p 1234\n"
               "  snag trace --stack signal:fatal -a\n"
               "  snag trace --hist handle_request -d 10 -p 1234\n"
               "  snag trace --sum arg0 --by caller libc:malloc -p 1234\n"
               "  snag trace --hist=arg2 --by arg0 --interval 1 libc:write -p 1234\n",
    .run = run,
};
