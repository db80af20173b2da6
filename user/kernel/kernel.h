/* snag's half in the kernel: the BPF programs and their maps, for any thread. Destroying this leaves nothing of them in
 * the kernel. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "bpf/shared.h"

enum program_id {
    PROGRAM_COUNT,
    PROGRAM_TIME_CALL,
    PROGRAM_GROUP,
    PROGRAM_PROBE,
    PROGRAM_GATE,
    PROGRAM_COPY_GUARD,
    PROGRAM_LOOK,
    PROGRAM_INTERRUPT,
    PROGRAM_BREAKPOINT, /* needs late holds */
    PROGRAM_PLAIN_BREAKPOINT,
    PROGRAM_TIMER,
    PROGRAM_TASK_SWITCH,
    PROGRAM_TASK_FORK,
    PROGRAM_TASK_EXEC,
    PROGRAM_TASK_EXIT,
    PROGRAM_FAULT,
    PROGRAM_CRASH,
    PROGRAM_FOLLOW_CALLS,
    PROGRAM_SYSTEM_CALL,
    PROGRAM_SYSTEM_RETURN,
    PROGRAM_SIGNAL,
    PROGRAM_TRACEPOINT,
    PROGRAM_IDS,
};

struct kernel_request {
    unsigned preload; /* a bit for each program that will be needed; loading them together is quicker */
    size_t event_ring_size;
    bool may_have_cgroups;
    bool has_uprobes;
    /* Their tables take memory and time even while they are empty. */
    bool has_groups, has_keys, has_histograms, has_trails, has_heap;
};

struct kernel *kernel_load(const struct kernel_request *request, GError **error);
void kernel_destroy(struct kernel *kernel);
DEFINE_AUTO(kernel, kernel_destroy)

/* Whether the kernel has uprobe_multi links whose pid filter covers all of a process's threads. */
bool kernel_has_multi(const struct kernel *kernel);

/* Whether the uprobes' programs can do an instruction in the kernel's place: see bpf/emulation.h. */
bool kernel_has_emulation(const struct kernel *kernel);

/* Whether a program that cannot sleep can have its thread wait later: see bpf/late_hold.h. Asking takes time once. */
bool kernel_has_late_holds(struct kernel *kernel);

/* Loads the program if need be. A uprobe program is built for uprobe_multi links or for perf events, not both. */
int kernel_program(struct kernel *kernel, enum program_id program, bool for_multi, GError **error);

/* Attaches a tracepoint program until kernel_detach_tracepoints(). Doing so again changes nothing. */
bool kernel_attach_tracepoint(struct kernel *kernel, enum program_id program, GError **error);
void kernel_detach_tracepoint(struct kernel *kernel, enum program_id program);
void kernel_detach_tracepoints(struct kernel *kernel);

/* A link by which any tracepoint is that key of the `event_sites` map; or -1. */
int kernel_link_tracepoint(struct kernel *kernel, const char *name, uint32_t event, GError **error);

/* How often the kernel did not run such a program, since it was in the midst of it on that CPU. */
uint64_t kernel_missed_events(struct kernel *kernel);

/* Has BPF send each RECORD_THREAD_EXIT of the targets from now on. */
bool kernel_report_exits(struct kernel *kernel, GError **error);

/* The descriptors that these functions give, and the shared state, are borrowed until kernel_destroy(). */
int kernel_map(const struct kernel *kernel, const char *name);
size_t kernel_map_capacity(const struct kernel *kernel, const char *name);
struct shared_state *kernel_state(const struct kernel *kernel);
