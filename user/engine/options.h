/* What a run may use, and what follows from that for the kernel. */
#pragma once

#include "kernel/kernel.h"

/* What a run may use. Only the BPF programs for these are loaded. */
enum engine_features {
    ENGINE_COUNTS = 1 << 0, /* probes that only count, without a condition */
    ENGINE_PROBES = 1 << 1, /* any probe */
    ENGINE_TIMER = 1 << 2,
    ENGINE_OFF_CPU = 1 << 3,
    ENGINE_JIT = 1 << 4,      /* read the targets' JIT sources */
    ENGINE_JIT_ONCE = 1 << 5, /* read them only as a target is added, which needs no BPF */
    /* Totals beyond counts, beside one of the first two. */
    ENGINE_DURATIONS = 1 << 6,
    ENGINE_AMOUNTS = 1 << 7,
    ENGINE_KEYS = 1 << 8,
    ENGINE_HISTOGRAMS = 1 << 9,
    ENGINE_EVENTS = 1 << 10, /* probes that need no uprobes */
    ENGINE_HEAP = 1 << 11,   /* beside ENGINE_PROBES */
};

struct engine_options {
    unsigned features;
    size_t buffer_size;   /* of the event ring; 0 for a default that suits the features */
    bool follow;          /* children of targets are targets */
    bool wide;            /* there will be cgroups or all processes as targets. With this or `follow`, probes are
                             attached for every process and filtered in BPF. */
    bool source_lines;    /* files, lines and inlined frames in stacks, which cost reading DWARF */
    uint64_t interval_ns; /* totals are given, and begun afresh, this often; 0: only at the end */
    uint64_t heap_period; /* see shared_state */
    uint64_t max_rate;    /* detach a probe that fires more often than this in a second; 0: never */
};

static inline bool options_probe_everyone(const struct engine_options *options)
{
    return options->wide || options->follow;
}

/* Whether BPF's filter has processes, whose exits it then hears of. */
bool options_watch_exits(const struct engine_options *options);

/* Whether processes that are no targets have traps, so that a translator among them must be noticed. */
bool options_watch_execs(const struct engine_options *options);

struct kernel_request options_kernel_request(const struct engine_options *options);
