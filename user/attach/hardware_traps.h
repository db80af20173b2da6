/* The CPU's few breakpoints, which all kinds of probe share: each is set on every thread of one process. */
#pragma once

#include "attach/installations.h"
#include "kernel/kernel.h"
#include "ptrace/tracer.h"

/* Borrows both. */
struct hardware_traps *hardware_traps_create(struct kernel *kernel, struct tracer *tracer);
void hardware_traps_destroy(struct hardware_traps *traps);

/* Loading the program takes longer than a thread may wait to be armed, so do that first. */
bool hardware_traps_prepare(struct hardware_traps *traps, bool stops, GError **error);

unsigned hardware_traps_free_slots(const struct hardware_traps *traps, pid_t pid);

/* Whether a process's threads can be stopped at one. */
bool hardware_traps_may_stop(struct hardware_traps *traps, const struct context *context, GError **error);

struct trap_request {
    pid_t pid;
    uint64_t address;
    unsigned size;    /* of data: 1, 2, 4 or 8, and the address is a multiple of it */
    bool takes_reads; /* of data, beside writes */
    bool stops;
    struct hardware_site site;
};

struct hardware_trap *hardware_trap_arm(struct hardware_traps *traps, const struct trap_request *request,
                                        GError **error);
void hardware_trap_disarm(struct hardware_trap *trap);
