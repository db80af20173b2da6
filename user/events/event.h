/*
 * The one stream that sources (the engine, a capture) produce and writers consume. An event and what it points to
 * are borrowed for the call, except stacks (see stack.h). A stream is EVENT_START, any others, then EVENT_SUMMARY.
 */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "events/stack.h"
#include "events/total.h"

enum event_kind {
    EVENT_START,
    EVENT_CALL,
    EVENT_RETURN,
    EVENT_TOTALS,
    EVENT_SAMPLE,
    EVENT_JIT,
    EVENT_FORGET_STACKS, /* the stacks, frames and modules so far are about to be freed, and their ids reused */
    EVENT_SUMMARY,
    EVENT_WARNING, /* its source has put it on stderr too, so only a format that is read later keeps it */
};

/* What the weight of a sample measures. */
enum profile_kind {
    PROFILE_NONE,    /* a trace */
    PROFILE_CPU,     /* each sample weighs 1, and stands for `period_ns` */
    PROFILE_OFF_CPU, /* nanoseconds */
    PROFILE_CALLS,   /* each sample weighs 1 */
    PROFILE_WEIGHT,  /* the value of `weight_label` */
    PROFILE_HEAP,    /* bytes in use */
    PROFILE_WALL,    /* nanoseconds, on a CPU or off */
};

static inline bool profile_weighs_time(enum profile_kind profile)
{
    return profile == PROFILE_OFF_CPU || profile == PROFILE_WALL;
}

struct start_event {
    uint64_t wall_time_ns; /* the Unix time at the event's time_ns */
    const char *command_line;
    enum profile_kind profile;
    uint64_t period_ns;
    const char *weight_label; /* NULL unless PROFILE_WEIGHT */
    bool has_returns;
    /* A live source can tell at any time what its summary would be. Otherwise NULL. */
    const struct summary_event *(*summary_so_far)(void *source);
    void *source;
    uint64_t planned_ns; /* how long a live run is to last at most; or 0 */
};

struct event_thread {
    pid_t pid, tid;
    const char *comm;         /* the thread's name */
    const char *process_comm; /* its process's */
    const char *cgroup;       /* the path in the v2 hierarchy; empty if unknown */
};

enum return_kind {
    RETURN_RETURNED,
    RETURN_TAIL_CALL,
    RETURN_UNWOUND,
};

/* EVENT_CALL and EVENT_RETURN. A return repeats its call's arguments, and may add some. */
struct call_event {
    const char *module;
    const char *function;
    const struct value *arguments;
    size_t argument_count;
    bool is_inlined;  /* a pass through an inlined copy */
    unsigned depth;   /* how many traced calls enclose it on its thread */
    uint64_t call_id; /* the same in a call and its return; 0 if no return will come */
    enum return_kind how;
    const struct value *results; /* none unless it returned, and for void; in Go any number */
    size_t result_count;
    uint64_t duration_ns; /* only if it returned */
};

enum jit_action {
    JIT_PRESENT,
    JIT_ADDED,
    JIT_REMOVED,
};

enum jit_source {
    JIT_SOURCE_GDB,
    JIT_SOURCE_ART,
    JIT_SOURCE_PANDA,
    JIT_SOURCE_PERF_MAP,
    JIT_SOURCE_JITDUMP,
};

enum jit_flags {
    JIT_CALLABLE = 1 << 0, /* otherwise data */
    JIT_WEAK = 1 << 1,
    JIT_COMMON = 1 << 2, /* with neither this nor JIT_WEAK, strong */
    JIT_HIDDEN = 1 << 3, /* otherwise exported */
};

/* One symbol of generated code, or one bytecode file. Of the thread, only `pid` is set. */
struct jit_event {
    enum jit_action action;
    enum jit_source source;
    bool is_bytecode;
    const char *name;
    uint64_t address, size;
    unsigned flags;
};

/* Something that was dropped, cut or unreadable, and how often. */
struct tally {
    const char *what;
    uint64_t count;
};

struct summary_event {
    uint64_t events; /* calls, returns and samples delivered, or calls counted */
    uint64_t lost;
    uint64_t stacks;
    const struct tally *incomplete; /* stacks that do not reach their root, by reason */
    size_t incomplete_count;
    const struct tally *troubles;
    size_t trouble_count;
    uint64_t weight, incomplete_weight; /* of the samples; known only to whoever has seen them all, and otherwise 0 */
};

struct event {
    enum event_kind kind;
    uint64_t time_ns;
    struct event_thread thread; /* calls, returns and samples */
    const struct stack *stack;  /* samples; calls and returns if asked for */
    union {
        struct start_event start;
        struct call_event call;
        struct totals_event totals;
        uint64_t weight;
        struct jit_event jit;
        struct summary_event summary;
        const char *warning;
    };
};

/* After a failure, only `destroy` is called. A sink ignores the kinds that mean nothing in its format. */
struct event_sink {
    /* EVENT_SUMMARY completes the output. */
    bool (*write)(struct event_sink *sink, const struct event *event, GError **error);
    /* All events before `time_ns` have been written: a streaming sink hands them on now. May be NULL. */
    bool (*flush)(struct event_sink *sink, uint64_t time_ns, GError **error);
    void (*destroy)(struct event_sink *sink);
    /* How many bytes it holds that its reader has yet to take. May be NULL. */
    size_t (*backlog)(const struct event_sink *sink);
    /* If it cuts its stream into intervals: the first of their ends after that time. May be NULL. */
    uint64_t (*interval_end)(const struct event_sink *sink, uint64_t time_ns);
};

static inline size_t sink_backlog(const struct event_sink *sink)
{
    return sink->backlog ? sink->backlog(sink) : 0;
}

static inline uint64_t sink_interval_end(const struct event_sink *sink, uint64_t time_ns)
{
    return sink->interval_end ? sink->interval_end(sink, time_ns) : UINT64_MAX;
}

static inline void sink_destroy(struct event_sink *sink)
{
    sink->destroy(sink);
}
DEFINE_AUTO(event_sink, sink_destroy)

static inline void summary_weigh(struct summary_event *summary, const struct event *event)
{
    if (event->kind != EVENT_SAMPLE)
        return;
    summary->weight += event->weight;
    summary->incomplete_weight += stack_is_incomplete(event->stack) ? event->weight : 0;
}

/* What an event adds to the `events` of its stream's summary. */
static inline uint64_t event_tally(const struct event *event)
{
    uint64_t count = event->kind == EVENT_CALL || event->kind == EVENT_RETURN || event->kind == EVENT_SAMPLE;
    for (size_t i = 0; event->kind == EVENT_TOTALS && i < event->totals.count; i++)
        count += event->totals.rows[i]->count;
    return count;
}
