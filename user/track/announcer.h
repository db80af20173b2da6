/*
 * How the rest of snag hears of what the targets do. Tracking calls nothing above it: each part that keeps state for a
 * process, a module or a thread subscribes here, and frees that state, in the kernel too, when it hears of the end.
 */
#pragma once

#include "bpf/shared.h"
#include "proc/proc.h"
#include "registry/registry.h"

enum announcement_kind {
    /* A context is known with all its modules: adopted, forked from `parent`, or read again after a gap. */
    PROCESS_BEGAN,
    PROCESS_FORKED_STRAY, /* a child that is no target, and has a copy of its parent's traps */
    PROCESS_MAPPED,       /* a module that is new to the context */
    PROCESS_UNMAPPED,     /* one that has left `mapped`, and is about to leave the registry */
    PROCESS_THREAD_BEGAN,
    PROCESS_THREAD_EXITING, /* as in RECORD_THREAD_EXIT */
    PROCESS_THREAD_ENDED,
    /* The context is about to leave the registry, with its modules and threads: at an exec, an exit or a drop. */
    PROCESS_PROGRAM_ENDING,
    PROCESS_NEW_MAIN_THREAD, /* another thread has taken the pid, by an exec */
    PROCESS_LOST_EVENTS,     /* the kernel has closed its perf events */
    PROCESS_ASKS,            /* a thread waits in BPF until its `request` has been heard */
    PROCESS_GONE,            /* after its last context */
};

/* All that it points to is borrowed for the call. A subscriber that keeps a context drops it at its ending. */
struct announcement {
    enum announcement_kind kind;
    pid_t pid, tid;
    uint64_t time_ns;        /* 0 for a module that was there when snag came */
    struct context *context; /* NULL if the process has none */
    struct context *parent;
    struct module *module;
    const struct proc_mapping *mapping; /* a new module's first */
    const struct request *request;
    bool is_early;  /* the module was mapped before the run began to observe */
    bool has_ended; /* the program has; otherwise it only stops being a target */
};

/* A link's pid filter holds on to the main thread that it was made for, and a perf event may be closed. */
static inline bool announcement_ends_uprobes(const struct announcement *news, bool are_perf_events)
{
    return news->kind == PROCESS_GONE || news->kind == PROCESS_NEW_MAIN_THREAD ||
           (news->kind == PROCESS_LOST_EVENTS && are_perf_events);
}

/* It must not add or remove a context. */
typedef void subscriber(void *user, const struct announcement *news);

struct announcer *announcer_create(void);
void announcer_destroy(struct announcer *announcer);

/* `user` is borrowed for as long as anything is announced. PROCESS_PROGRAM_ENDING goes to the last subscriber first. */
void announcer_subscribe(struct announcer *announcer, subscriber *hear, void *user);
void announce(const struct announcer *announcer, struct announcement news);
