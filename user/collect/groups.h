/* Reading what BPF has added up by key. See bpf/group_table.h. */
#pragma once

#include "collect/key_names.h"
#include "events/rows.h"

/* All of it is borrowed for the call. */
struct harvest {
    const struct collector_setup *setup;
    const struct key_names *names;
    struct rows *rows;
    const struct installation *installation; /* only its groups; or NULL */
    unsigned epochs;                         /* a bit for each */
    bool empties;                            /* what is read is deleted */
    uint64_t ended_calls;                    /* counts those that were added up at their end */
};

void groups_harvest(struct harvest *harvest);

/* The row of a function of an installation, without a key or any call. */
struct total groups_empty_row(const struct installation *installation, const struct plan_function *function);

/* Makes the other epoch the present one. Returns a bit for each slot of threads that may still add to the old. */
uint64_t groups_change_epoch(struct group_control *control);

/* Those of the bits whose threads still may. */
uint64_t groups_still_busy(const struct group_control *control, uint64_t slots);
