/* The BPF programs and their maps, for any thread. Destroying this leaves nothing of them in the kernel. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "bpf/shared.h"

enum program_id {
    PROGRAM_COUNT,
    PROGRAM_TIME_CALL,
    PROGRAM_PROBE,
    PROGRAM_GATE,
    PROGRAM_COPY_GUARD,
    PROGRAM_LOOK,
    PROGRAM_INTERRUPT,
    PROGRAM_BREAKPOINT,
    PROGRAM_TIMER,
    PROGRAM_TASK_SWITCH,
    PROGRAM_TASK_FORK,
    PROGRAM_TASK_EXIT,
    PROGRAM_IDS,
};

struct programs_request {
    unsigned preload; /* a bit for each program that will be needed; loading them together is quicker */
    size_t event_ring_size;
    bool may_have_cgroups;
};

struct programs *programs_load(const struct programs_request *request, GError **error);
void programs_destroy(struct programs *programs);
DEFINE_AUTO(programs, programs_destroy)

/* Whether the kernel has uprobe_multi links whose pid filter covers all of a process's threads. */
bool programs_have_multi(const struct programs *programs);

/* Loads the program if need be. A uprobe program is built for uprobe_multi links or for perf events, not both. */
int programs_fd(struct programs *programs, enum program_id program, bool for_multi, GError **error);

/* Attaches a tracepoint program until programs_detach_tracepoints(). Doing so again changes nothing. */
bool programs_attach_tracepoint(struct programs *programs, enum program_id program, GError **error);
void programs_detach_tracepoints(struct programs *programs);

/* Has BPF send each RECORD_THREAD_EXIT of the targets from now on. */
bool programs_report_exits(struct programs *programs, GError **error);

int programs_map_fd(const struct programs *programs, const char *name);
size_t programs_map_capacity(const struct programs *programs, const char *name);
struct shared_state *programs_state(const struct programs *programs);
