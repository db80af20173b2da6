/* All the probes of a run: each goes to the provider that accepts it, and is judged by whether it finds its places. */
#pragma once

#include "attach/provider.h"
#include "events/tallies.h"
#include "track/launch.h"

/* Borrows all of these. */
struct probes_setup {
    struct shared_state *shared;
    struct installations *installations;
    struct launcher *launcher;
    struct tallies *tallies;
    uint64_t max_rate; /* for messages; the watchdog keeps it */
};

struct probes *probes_create(const struct probes_setup *setup);
void probes_destroy(struct probes *probes);
subscriber probes_hear;

/* Takes over the provider. */
void probes_add_provider(struct probes *probes, struct provider *provider);

/* The breakpoint is the probe's, and lasts until it is removed. */
struct breakpoint *probes_add(struct probes *probes, const struct probe_request *request, GError **error);

/* A probe on one address of one process. `request->text` only names it. */
struct breakpoint *probes_add_at(struct probes *probes, const struct context *context, uint64_t address,
                                 const struct probe_request *request, GError **error);

/* No callback comes after this. */
void probes_remove(struct probes *probes, struct breakpoint *breakpoint);

/* Of struct probe, oldest first; borrowed until one is added or removed. */
const GPtrArray *probes_all(const struct probes *probes);

/* Whether any, but for those at an address, stops threads. */
bool probes_have_breakpoints(const struct probes *probes);

/* Reports what has been refused since the last call. Fails if that leaves a probe that the run needs with no hope. */
bool probes_settle(struct probes *probes, GError **error);

/* Fails, with the nearest names, if a probe has never matched anything. Cheap without an error to set. */
bool probes_check_resolved(const struct probes *probes, GError **error);

/* Call it a few times a second. */
void probes_upkeep(struct probes *probes);

/* Detaches, and tells of, the probes that the watchdog has lifted for firing too often. */
void probes_detach_too_frequent(struct probes *probes);
void probes_detach_all(struct probes *probes);
