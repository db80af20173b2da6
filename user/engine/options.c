#include "engine/options.h"

#include "base/page.h"
#include "kernel/perf_group.h"

enum {
    MAX_RING_BYTES = 1 << 30,
    ENGINE_TOTALS = ENGINE_DURATIONS | ENGINE_AMOUNTS | ENGINE_KEYS,
};

/* Samples bring whole stacks, and must outlast the reading of a debug file. Wide runs sample ten times slower. */
static size_t event_ring_size(const struct engine_options *options)
{
    size_t wanted = options->buffer_size;
    if (!wanted && (options->features & (ENGINE_TIMER | ENGINE_OFF_CPU | ENGINE_HEAP)))
        wanted = options->wide ? MAX(16, 2 * perf_cpu_count()) << 20 : 64 << 20;
    else if (!wanted && (options->features & ENGINE_TOTALS))
        wanted = options->features & ENGINE_KEYS ? 4 << 20 : 256 << 10;
    else if (!wanted && (options->features & (ENGINE_PROBES | ENGINE_EVENTS)))
        wanted = 32 << 20;
    else if (!wanted)
        wanted = 256 << 10;
    return (size_t)1 << g_bit_storage(CLAMP(wanted, page_size(), MAX_RING_BYTES) - 1);
}

bool options_watch_exits(const struct engine_options *options)
{
    /* A tracepoint can fire after a thread has given up its ids, which BPF therefore keeps at its exit. */
    return options->follow || !options->wide || (options->features & ENGINE_EVENTS);
}

bool options_watch_execs(const struct engine_options *options)
{
    return options_probe_everyone(options) && (options->features & (ENGINE_COUNTS | ENGINE_PROBES));
}

static unsigned programs_needed(const struct engine_options *options)
{
    unsigned features = options->features;
    bool has_uprobes = features & (ENGINE_COUNTS | ENGINE_PROBES), has_gate = has_uprobes && !options->wide;
    const bool is_needed[PROGRAM_IDS] = {
        [PROGRAM_COUNT] = features & ENGINE_COUNTS,
        [PROGRAM_PROBE] = features & ENGINE_PROBES,
        [PROGRAM_TIME_CALL] = has_uprobes && (features & ENGINE_DURATIONS),
        [PROGRAM_GROUP] = has_uprobes && (features & (ENGINE_AMOUNTS | ENGINE_KEYS)),
        [PROGRAM_GATE] = has_gate,
        [PROGRAM_LOOK] = has_gate || (features & ENGINE_OFF_CPU),
        [PROGRAM_COPY_GUARD] = has_uprobes,
        [PROGRAM_TIMER] = features & ENGINE_TIMER,
        [PROGRAM_TASK_SWITCH] = features & ENGINE_OFF_CPU,
        [PROGRAM_TASK_FORK] = options->follow,
        [PROGRAM_TASK_EXEC] = options_watch_execs(options),
        [PROGRAM_FAULT] = has_uprobes,
        [PROGRAM_TASK_EXIT] = options_watch_exits(options),
    };
    unsigned bits = 0;
    for (int id = 0; id < PROGRAM_IDS; id++)
        bits |= is_needed[id] ? 1U << id : 0;
    return bits;
}

struct kernel_request options_kernel_request(const struct engine_options *options)
{
    return (struct kernel_request){
        .preload = programs_needed(options),
        .event_ring_size = event_ring_size(options),
        .may_have_cgroups = options->wide,
        .has_uprobes = options->features & (ENGINE_COUNTS | ENGINE_PROBES),
        .has_groups = options->features & ENGINE_TOTALS,
        .has_keys = options->features & ENGINE_KEYS,
        .has_histograms = options->features & ENGINE_HISTOGRAMS,
        .has_trails = options->features & ENGINE_JIT,
        .has_heap = options->features & ENGINE_HEAP,
    };
}
