/* What BPF, and snag's other threads, have counted in the shared state. Any thread may read and add. */
#pragma once

#include "bpf/shared.h"
#include "events/tallies.h"

uint64_t counter_value(const struct shared_state *shared, enum counter counter);
void counter_add_one(struct shared_state *shared, enum counter counter);

/* Whether a record may have failed to come: BPF could not deliver it, or the probes were lifted. */
bool counters_show_gaps(const struct shared_state *shared);

/* Adds to the tallies what has been counted beyond `seen`, which then includes it. */
void counters_collect(const struct shared_state *shared, uint64_t seen[COUNTER_COUNT], struct tallies *tallies);
