#include <stdlib.h>

#include "base/clock.h"
#include "cli/probe_options.h"
#include "cli/target_run.h"
#include "output/output.h"
#include "output/rotation.h"

extern const struct command record_command;

enum {
    DEFAULT_WIDE_HERTZ = 99
};

struct record_options {
    struct probe_options probes;
    struct output_options output;
    GPtrArray *entries; /* the probes of -e */
    const char *weight;
    unsigned hertz;
    bool off_cpu, wall;
    uint64_t heap_period; /* 0 without --heap */
};

static bool option_heap(const char *text, void *period, GError **error)
{
    size_t bytes = 1;
    if (text && !option_size(text, &bytes, error))
        return false;
    *(uint64_t *)period = MAX(bytes, 1);
    return true;
}

static bool check_options(const struct record_options *options, const struct operands *operands, GError **error)
{
    if (operands->count)
        return fail(error, STATUS_USAGE, "unexpected '%s'; a command to launch goes after --", operands->words[0]);
    if ((options->hertz || options->wall) + !!options->entries + options->off_cpu + !!options->heap_period > 1)
        return fail(error, STATUS_USAGE, "-F or --wall, -e, --off-cpu and --heap are ways to sample; choose one");
    if (options->heap_period && options->probes.max_rate)
        return fail(error, STATUS_USAGE,
                    "with --max-rate, frees could go unseen and look like leaks; --heap=BYTES lowers the cost");
    if (!options->entries && (options->weight || options->probes.request.every))
        return fail(error, STATUS_USAGE, "--weight and --every are for calls; add -e PROBE");
    if (options->hertz > MAX_TIMER_HERTZ)
        return fail(error, STATUS_USAGE, "-F: more than %d samples a second would slow the target badly",
                    MAX_TIMER_HERTZ);
    if (options->output.keep && !options->output.rotate_ns)
        return fail(error, STATUS_USAGE, "--keep is for the files of --rotate; add that");
    return true;
}

static struct start_event describe_profile(const struct record_options *options, const struct target *target)
{
    if (options->entries)
        return (struct start_event){.profile = options->weight ? PROFILE_WEIGHT : PROFILE_CALLS,
                                    .weight_label = options->weight};
    if (options->off_cpu || options->heap_period)
        return (struct start_event){.profile = options->off_cpu ? PROFILE_OFF_CPU : PROFILE_HEAP};
    unsigned usual = target->all || target->cgroups ? DEFAULT_WIDE_HERTZ : DEFAULT_TIMER_HERTZ;
    return (struct start_event){.profile = options->wall ? PROFILE_WALL : PROFILE_CPU,
                                .period_ns = NS_PER_SECOND / (options->hertz ?: usual)};
}

static int record(struct record_options *options, const struct target *target, GError **error)
{
    auto_ptr(expr) weight = options->weight ? expr_parse(options->weight, error) : NULL;
    if (options->weight && !weight)
        return EXIT_FAILURE;
    options->probes.request.action = BREAKPOINT_SAMPLE;
    options->probes.request.plan.weight = weight;
    options->output.format = output_format_of_path(options->output.path, FORMAT_CAPTURE);
    auto_ptr(event_sink) sink = output_open(&options->output, error);
    if (!sink)
        return EXIT_FAILURE;

    struct start_event start = describe_profile(options, target);
    struct engine_options engine_options = {
        .features = ENGINE_JIT | (start.period_ns ? ENGINE_TIMER : 0) |
                    (profile_weighs_time(start.profile) ? ENGINE_OFF_CPU : 0) |
                    (options->heap_period ? ENGINE_HEAP : 0),
        .follow = target->command && !options->entries && !options->heap_period,
        .heap_period = options->heap_period,
    };
    if (options->heap_period) {
        options->probes.request.plan.heap = true;
        g_ptr_array_add(options->entries = g_ptr_array_new(), "malloc");
    }
    const GPtrArray *entries = options->entries;
    auto_ptr(engine) engine =
        probe_options_open(&options->probes, target, engine_options, entries ? (char **)entries->pdata : NULL,
                           entries ? entries->len : 0, error);
    if (!engine || (start.period_ns && !engine_start_timer(engine, NS_PER_SECOND / start.period_ns, error)))
        return EXIT_FAILURE;
    int status = target_run(target, engine, sink, start, error);
    g_autofree char *rotated = options->output.rotate_ns ? rotation_names(sink) : NULL;
    if (!*error)
        output_log_summary(engine_summary(engine), "samples", rotated ?: options->output.path);
    return status;
}

static int run(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    struct record_options options = {.output = {.path = DEFAULT_CAPTURE, .is_live = true}};
    const struct option_spec specs[] = {
        TARGET_OPTIONS(target),
        {"frequency", 'F', "HZ", option_count, &options.hertz, "samples a second (999; 99 with -a or --cgroup)"},
        {"entry", 'e', "PROBE", option_strings, &options.entries, "sample at each call instead"},
        {"weight", 0, "EXPR", option_string, &options.weight, "weigh each call by this expression"},
        {"off-cpu", 0, NULL, option_flag, &options.off_cpu, "sample where threads wait, weighted by time"},
        {"wall", 0, NULL, option_flag, &options.wall, "both: time on a CPU and off it"},
        {"heap", 0, "[=BYTES]", option_heap, &options.heap_period,
         "what is allocated and not freed; with BYTES, one sample for so many"},
        PROBE_OPTIONS(options.probes),
        ALL_FRAMES_OPTION(options.output.all_frames),
        {"output", 'o', "FILE", option_string, &options.output.path, "where to write (snag.data); - is stdout"},
        {"rotate", 0, "SECONDS", option_seconds, &options.output.rotate_ns, "start a new file this often"},
        {"keep", 0, "N", option_count, &options.output.keep, "keep only the last N of those files"},
        {0},
    };
    struct operands operands;
    bool is_sound = command_parse(&record_command, specs, argc, argv, &operands, error) &&
                    check_options(&options, &operands, error) && target_check(&target, &operands, error);
    int status = is_sound ? record(&options, &target, error) : EXIT_FAILURE;
    g_clear_pointer(&options.entries, g_ptr_array_unref);
    return status;
}

const struct command record_command = {
    .name = "record",
    .arguments = "TARGET",
    .summary = "sample stacks, on a timer or at function entry",
    .details = "The name given to -o picks the format: .svg, .folded, perf.data or .perf, .pb.gz, .trace.json.\n"
               "Any other name gets a capture, for snag report.\n"
               "\n"
               "examples:\n"
               "  snag record -o flame.svg -- ./app\n"
               "  snag record -a -d 30\n"
               "  snag record -e libc:malloc --weight arg0 -o bytes.svg -p 1234\n"
               "  snag record --heap -d 60 -o leaks.svg -p 1234\n"
               "  snag record -a --rotate 60 --keep 10 -o cpu.pb.gz\n",
    .run = run,
};
