/* The options that `trace` and `record -e` share. */
#pragma once

#include "cli/target.h"

struct probe_options {
    struct probe_request request;
    size_t buffer_size;
    unsigned max_rate;
    bool lines, no_lines;
    GPtrArray *until; /* the probes at which spans end; or NULL */
    uint64_t interval_ns;
    bool has_ends; /* opening sets it if the ends of calls are reported */
};

// clang-format off
#define PROBE_OPTIONS(options) \
    {"every", 0, "N", option_count, &(options).request.every, "take only every Nth call"}, \
    {"no-inlines", 0, NULL, option_flag, &(options).request.plan.no_inlines, "leave out inlined copies"}, \
    {"no-placement", 0, NULL, option_flag, &(options).request.plan.no_placement, "keep probes on the first instruction"}, \
    {"max-rate", 0, "N", option_count, &(options).max_rate, "detach a probe that fires more than N times a second"}, \
    {"lines", 0, NULL, option_flag, &(options).lines, "source lines and inlined frames, also with -a and --cgroup"}, \
    {"no-lines", 0, NULL, option_flag, &(options).no_lines, "function names only in stacks; reads no DWARF"}, \
    {"buffer", 0, "SIZE", option_size, &(options).buffer_size, "the size of the kernel's event buffer"}
// clang-format on

/* An engine on the target with these probes added. Their syntax is checked before anything is launched. */
struct engine *probe_options_open(struct probe_options *options, const struct target *target,
                                  struct engine_options engine_options, char *const *probes, size_t count,
                                  GError **error);
