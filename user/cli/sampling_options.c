#include "cli/sampling_options.h"

#include "base/clock.h"

enum {
    DEFAULT_WIDE_HERTZ = 99
};

bool option_heap(const char *text, void *destination, GError **error)
{
    size_t bytes = 1;
    if (text && !option_size(text, &bytes, error))
        return false;
    *(uint64_t *)destination = MAX(bytes, 1);
    return true;
}

void sampling_options_deinit(struct sampling_options *options)
{
    g_clear_pointer(&options->entries, g_ptr_array_unref);
    expr_auto(&options->parsed_weight);
}

bool sampling_options_check(struct sampling_options *options, const struct operands *operands, GError **error)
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
    if (!options->weight)
        return true;
    options->parsed_weight = expr_parse(options->weight, error);
    return options->parsed_weight;
}

struct start_event sampling_options_describe(const struct sampling_options *options, const struct target *target)
{
    if (options->off_cpu || options->heap_period)
        return (struct start_event){.profile = options->off_cpu ? PROFILE_OFF_CPU : PROFILE_HEAP};
    if (options->entries)
        return (struct start_event){.profile = options->weight ? PROFILE_WEIGHT : PROFILE_CALLS,
                                    .weight_label = options->weight};
    unsigned usual = target->all || target->cgroups ? DEFAULT_WIDE_HERTZ : DEFAULT_TIMER_HERTZ;
    return (struct start_event){.profile = options->wall ? PROFILE_WALL : PROFILE_CPU,
                                .period_ns = NS_PER_SECOND / (options->hertz ?: usual)};
}

struct engine *sampling_options_open(struct sampling_options *options, const struct target *target, GError **error)
{
    struct start_event start = sampling_options_describe(options, target);
    struct engine_options engine_options = {
        .features = ENGINE_JIT | (start.period_ns ? ENGINE_TIMER : 0) |
                    (profile_weighs_time(start.profile) ? ENGINE_OFF_CPU : 0) |
                    (options->heap_period ? ENGINE_HEAP : 0),
        .follow = target->command && !target->cgroups && !options->entries && !options->heap_period,
        .heap_period = options->heap_period,
    };
    options->probes.request.action = BREAKPOINT_SAMPLE;
    options->probes.request.plan.weight = options->parsed_weight;
    if (options->heap_period) {
        options->probes.request.plan.heap = true;
        g_ptr_array_add(options->entries = g_ptr_array_new(), "malloc");
    }
    const GPtrArray *entries = options->entries;
    auto_ptr(engine) engine =
        probe_options_open(&options->probes, target, engine_options, entries ? (char **)entries->pdata : NULL,
                           entries ? entries->len : 0, error);
    if (!engine || (profile_weighs_time(start.profile) && !engine_prepare_off_cpu(engine, error)))
        return NULL;
    if (start.period_ns && !engine_start_timer(engine, NS_PER_SECOND / start.period_ns, error))
        return NULL;
    return g_steal_pointer(&engine);
}
