/* The ways to sample, which `record` and `top` share. */
#pragma once

#include "cli/probe_options.h"

struct sampling_options {
    struct probe_options probes;
    GPtrArray *entries; /* the probes of -e; or NULL */
    const char *weight;
    struct expr *parsed_weight;
    unsigned hertz;
    bool off_cpu, wall;
    uint64_t heap_period; /* 0 without --heap */
};

option_parser option_heap; /* uint64_t */

// clang-format off
#define SAMPLING_OPTIONS(options) \
    {"frequency", 'F', "HZ", option_count, &(options).hertz, "samples a second (999; 99 with -a or --cgroup)"}, \
    {"entry", 'e', "PROBE", option_strings, &(options).entries, "sample at each call instead"}, \
    {"weight", 0, "EXPR", option_string, &(options).weight, "weigh each call by this expression"}, \
    {"off-cpu", 0, NULL, option_flag, &(options).off_cpu, "sample where threads wait, weighted by time"}, \
    {"wall", 0, NULL, option_flag, &(options).wall, "both: time on a CPU and off it"}, \
    {"heap", 0, "[=BYTES]", option_heap, &(options).heap_period, "what is allocated and not freed; with BYTES, one sample for so many"}, \
    PROBE_OPTIONS((options).probes)
// clang-format on

/* The options must outlive the engine that was opened with them. */
void sampling_options_deinit(struct sampling_options *options);

/* A usage error for options that exclude each other, and for operands. It parses the weight. */
bool sampling_options_check(struct sampling_options *options, const struct operands *operands, GError **error);

/* What the samples will measure, for target_run(). */
struct start_event sampling_options_describe(const struct sampling_options *options, const struct target *target);

/* An engine on the target that is ready to sample. */
struct engine *sampling_options_open(struct sampling_options *options, const struct target *target, GError **error);
