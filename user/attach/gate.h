/* Which processes need a loader gate, and whether a thread that loads a library has to wait at it. */
#pragma once

#include "attach/loader_gates.h"
#include "attach/probes.h"
#include "runtime/runtimes.h"

/* Borrows all of these. */
struct gatekeeper_setup {
    struct tracking *tracking;
    struct shared_state *shared;
    struct loader_gates *gates;
    struct probes *probes;
    struct installations *installations;
    struct launcher *launcher;
    struct runtimes *runtimes;
    bool has_multi;
    bool is_wide;          /* holding every exec on a machine would cost more than the first few calls are worth */
    bool only_samples_cpu; /* so there are no probes, and no profile of waits that a stop at the gate would distort */
};

struct gatekeeper *gatekeeper_create(const struct gatekeeper_setup *setup);
void gatekeeper_destroy(struct gatekeeper *keeper);

/* It must hear after the probes have. */
subscriber gatekeeper_hear;

/* Decides anew for every process, once what is waited for has changed. With `unsettles`, known files count as new. */
void gatekeeper_review(struct gatekeeper *keeper, bool unsettles);

/* A thread is about to leave its gate, or could not be held there. Call it after the launcher has been told. */
void gatekeeper_note_passage(struct gatekeeper *keeper, pid_t pid);

/* Whether the registry has every mapping that the process has made up to now. */
typedef bool mappings_check(void *user, pid_t pid);

/* Takes note of the libraries that the processes have unloaded. Call it now and then. */
void gatekeeper_upkeep(struct gatekeeper *keeper, mappings_check *are_known, void *user);
