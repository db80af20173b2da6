/* Where a provider's probes are armed on data: for each, an installation in one process, and its breakpoints. */
#pragma once

#include "attach/trap_providers.h"

/* Borrows the setup. */
struct trapped_places *trapped_places_create(const struct trap_provider_setup *setup);
void trapped_places_destroy(struct trapped_places *places);

struct trapped_place {
    struct probe *probe;
    struct context *context;
    struct module *module; /* that it is named after, and whose types it may have */
    struct event_point point;
    const struct trap_request *requests; /* they lack the pid, the site's index, and whether they stop */
    size_t count;
    /* Gives the point's variables, which must live in that arena. */
    struct variables (*make_variables)(void *user, struct arena *arena);
    void *user;
};

/* All of its breakpoints, or none. */
bool trapped_places_add(struct trapped_places *places, const struct trapped_place *place, GError **error);

bool trapped_places_have(const struct trapped_places *places, const struct probe *probe, const struct context *context);

/* NULL stands for any. Returns how many there were. */
size_t trapped_places_remove(struct trapped_places *places, const struct probe *probe, const struct context *context);

/* For a probe that has been given no returns to wait for. */
bool trapped_places_check(const struct trap_provider_setup *setup, const struct probe *probe, GError **error);
