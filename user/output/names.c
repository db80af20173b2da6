#include "output/names.h"

const char *language_name(enum frame_language language)
{
    static const char *const names[] = {"native", "python", "java", "javascript"};
    return names[language];
}

const char *frame_kind_name(enum frame_kind kind)
{
    static const char *const names[] = {
        [FRAME_NATIVE] = "native",
        [FRAME_KERNEL] = "kernel",
        [FRAME_JIT] = "jit",
        [FRAME_TRUNCATED] = "truncated",
    };
    return names[kind];
}

const char *return_kind_name(enum return_kind kind)
{
    static const char *const names[] = {
        [RETURN_RETURNED] = "returned",
        [RETURN_TAIL_CALL] = "tail_call",
        [RETURN_UNWOUND] = "unwound",
    };
    return names[kind];
}

const char *jit_action_name(enum jit_action action)
{
    static const char *const names[] = {
        [JIT_PRESENT] = "present",
        [JIT_ADDED] = "added",
        [JIT_REMOVED] = "removed",
    };
    return names[action];
}

const char *jit_event_source_name(enum jit_source source)
{
    static const char *const names[] = {
        [JIT_SOURCE_GDB] = "gdb",           [JIT_SOURCE_ART] = "art",         [JIT_SOURCE_PANDA] = "panda",
        [JIT_SOURCE_PERF_MAP] = "perf-map", [JIT_SOURCE_JITDUMP] = "jitdump",
    };
    return names[source];
}

void jit_flag_words(unsigned flags, const char *words[JIT_FLAG_WORDS])
{
    words[0] = flags & JIT_CALLABLE ? "callable" : "data";
    words[1] = flags & JIT_WEAK ? "weak" : flags & JIT_COMMON ? "common" : "strong";
    words[2] = flags & JIT_HIDDEN ? "hidden" : "exported";
}

const char *profile_unit_name(const struct start_event *start)
{
    switch (start->profile) {
    case PROFILE_CPU:
        return "samples";
    case PROFILE_OFF_CPU:
        return "ns off CPU";
    case PROFILE_WALL:
        return "ns";
    case PROFILE_HEAP:
        return "bytes in use";
    case PROFILE_WEIGHT:
        return start->weight_label ? start->weight_label : "weight";
    default:
        return "calls";
    }
}

const char *profile_event_name(enum profile_kind profile)
{
    static const char *const names[] = {
        [PROFILE_NONE] = "calls",      [PROFILE_CPU] = "cpu-clock", [PROFILE_OFF_CPU] = "off-cpu",
        [PROFILE_CALLS] = "calls",     [PROFILE_WEIGHT] = "weight", [PROFILE_HEAP] = "heap",
        [PROFILE_WALL] = "wall-clock",
    };
    return names[profile];
}
