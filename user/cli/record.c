#include <stdlib.h>

#include "base/clock.h"
#include "cli/sampling_options.h"
#include "cli/target_run.h"
#include "output/output.h"
#include "output/rotation.h"
#include "push/push.h"

extern const struct command record_command;

#define DEFAULT_PUSH_PERIOD_NS (15 * NS_PER_SECOND)

struct record_options {
    struct sampling_options sampling;
    struct output_options output;
    struct push_options push;
};

static void record_options_deinit(struct record_options *options)
{
    sampling_options_deinit(&options->sampling);
    g_clear_pointer(&options->push.labels, g_ptr_array_unref);
}

/* Also fills in the defaults that depend on --push. */
static bool check_outputs(struct record_options *options, GError **error)
{
    struct output_options *output = &options->output;
    const struct push_options *push = &options->push;
    if (!push->url && (push->labels || push->config_path || push->queue_size))
        return fail(error, STATUS_USAGE, "--label, --push-config and --push-queue are for --push; add that");
    if (push->url)
        output->rotate_ns = output->rotate_ns ?: DEFAULT_PUSH_PERIOD_NS;
    else
        output->path = output->path ?: DEFAULT_CAPTURE;
    if (output->keep && !output->rotate_ns)
        return fail(error, STATUS_USAGE, "--keep is for the files of --rotate; add that");
    if (output->keep && !output->path)
        return fail(error, STATUS_USAGE, "--keep is for files, and --push writes none; name them with -o");
    output->format = output_format_of_path(output->path, FORMAT_CAPTURE);
    return true;
}

static int record(struct record_options *options, const struct target *target, GError **error)
{
    auto_ptr(push) push = options->push.url ? push_create(&options->push, error) : NULL;
    if (options->push.url && !push)
        return EXIT_FAILURE;
    struct event_sink *files = options->output.path ? output_open(&options->output, error) : NULL;
    if (options->output.path && !files)
        return EXIT_FAILURE;
    struct event_sink *pushed = push ? push_open_sink(push, options->output.rotate_ns) : NULL;
    auto_ptr(event_sink) sink = files && pushed ? output_tee(pushed, files) : files ?: pushed;
    auto_ptr(engine) engine = sampling_options_open(&options->sampling, target, error);
    if (!engine)
        return EXIT_FAILURE;
    int status = target_run(target, engine, sink, sampling_options_describe(&options->sampling, target), error);
    g_autofree char *rotated = files && options->output.rotate_ns ? rotation_names(files) : NULL;
    if (!*error)
        output_log_summary(engine_summary(engine), "samples", rotated ?: options->output.path);
    /* What waits is worth sending after a failure too, but the first error is the one to tell. */
    if (push && !push_finish(push, *error ? NULL : error))
        return EXIT_FAILURE;
    return status;
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    __attribute__((cleanup(record_options_deinit))) struct record_options options = {.output.is_live = true};
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        SAMPLING_OPTIONS(options.sampling),
        ALL_FRAMES_OPTION(options.output.all_frames),
        {"output", 'o', "FILE", option_string, &options.output.path, "where to write (snag.data); - is stdout"},
        {"rotate", 0, "SECONDS", option_seconds, &options.output.rotate_ns,
         "start a new file, or push a profile (15), this often"},
        {"keep", 0, "N", option_count, &options.output.keep, "keep only the last N such files, earlier runs' included"},
        {"push", 0, "URL", option_string, &options.push.url, "send profiles to this Pyroscope server"},
        {"label", 0, "NAME=VALUE", option_strings, &options.push.labels, "add this label to what is pushed"},
        {"push-config", 0, "FILE", option_string, &options.push.config_path, "read the server's credentials there"},
        {"push-queue", 0, "SIZE", option_size, &options.push.queue_size, "how much may wait for the server (32M)"},
        {0},
    };
    struct operands operands;
    bool is_sound = command_parse(&record_command, specs, argc, argv, &operands, error) &&
                    sampling_options_check(&options.sampling, &operands, error) && check_outputs(&options, error) &&
                    target_check(&target, &operands, error);
    return is_sound ? record(&options, &target, error) : EXIT_FAILURE;
}

const struct command record_command = {
    .name = "record",
    .arguments = "TARGET",
    .summary = "profile CPU time, waits, the heap or calls",
    .details = "The name given to -o picks the format: .svg, .folded, perf.data or .perf, .pb.gz, .trace.json,\n"
               ".html, .speedscope.json. Any other name gets a capture, for snag report.\n"
               "With --push there is no file unless -o names one. The credentials are SNAG_PUSH_USER and\n"
               "SNAG_PUSH_PASSWORD, or SNAG_PUSH_TOKEN, and SNAG_PUSH_TENANT, in the environment or in --push-config.\n"
               "\n"
               "examples:\n"
               "  snag record -o flame.svg -- ./app\n"
               "  snag record -a -d 30\n"
               "  snag record -e libc:malloc --weight arg0 -o bytes.svg -p 1234\n"
               "  snag record --heap -d 60 -o leaks.svg -p 1234\n"
               "  snag record -a --rotate 60 --keep 10 -o cpu.pb.gz\n"
               "  snag record -a --push https://pyroscope.example.com --label env=prod\n",
    .run = run,
};
