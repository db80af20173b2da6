#include <stdlib.h>

#include "cli/probe_options.h"
#include "cli/target_run.h"
#include "output/output.h"

extern const struct command trace_command;

struct trace_options {
    struct probe_options probes;
    bool count, histogram, json;
    const char *output, *capture;
};

static bool choose_action(struct trace_options *options, const struct operands *operands, GError **error)
{
    struct probe_request *request = &options->probes.request;
    if (!operands->count)
        return fail(error, STATUS_USAGE, "no probe; name a function, as in: snag trace malloc -p PID");
    if (options->count && options->histogram)
        return fail(error, STATUS_USAGE, "--hist counts too; leave out --count");
    if ((options->count || options->histogram) && request->stack)
        return fail(error, STATUS_USAGE, "--count and --hist keep no stacks; snag record -e PROBE counts by stack");
    if (options->count && request->plan.returns)
        return fail(error, STATUS_USAGE, "--count sees no returns; use --hist for durations");
    request->action = options->count ? BREAKPOINT_COUNT : options->histogram ? BREAKPOINT_HISTOGRAM : BREAKPOINT_LOG;
    request->plan.returns |= request->plan.fast_returns && !options->count;
    return true;
}

/* With -w alone, the capture is the only output. */
static struct event_sink *open_outputs(const struct trace_options *options, GError **error)
{
    struct output_options lines = {
        .format = options->json ? FORMAT_JSON : FORMAT_TEXT, .path = options->output, .is_live = true};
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
    struct trace_options options = {0};
    struct probe_request *request = &options.probes.request;
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        {"returns", 'r', NULL, option_flag, &request->plan.returns, "also returns, with values and durations"},
        {"fast-returns", 0, NULL, option_flag, &request->plan.fast_returns,
         "use uretprobes: cheaper, but an exception through one kills the target"},
        {"count", 0, NULL, option_flag, &options.count, "only count calls, in the kernel"},
        {"hist", 0, NULL, option_flag, &options.histogram, "a histogram of durations, in the kernel"},
        {"stack", 0, NULL, option_flag, &request->stack, "the stack of each call"},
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
    int status = target_run(&target, engine, sink, (struct start_event){.has_returns = request->plan.returns}, error);
    if (!*error)
        output_log_summary(engine_summary(engine), "events", options.capture);
    return status;
}

const struct command trace_command = {
    .name = "trace",
    .arguments = "PROBE... TARGET",
    .summary = "log, count or time calls",
    .details = "PROBE is [MODULE:]FUNCTION, [MODULE:]FILE:LINE, usdt:[MODULE:]PROVIDER:NAME or jit:FUNCTION.\n"
               "FUNCTION may be a glob, and 'if CONDITION' may follow.\n"
               "\n"
               "examples:\n"
               "  snag trace --count 'parse_*' -p 1234\n"
               "  snag trace --stack 'libc:malloc if arg0 > 4096' -- ./server\n"
               "  snag trace -r 'read_config if duration > 1000000' -p 1234\n"
               "  snag trace --hist handle_request -d 10 -p 1234\n",
    .run = run,
};
