/* Notices CPUs that come online, which have none of the perf events that were opened before. */
#pragma once

#include <stdbool.h>

struct cpus *cpus_create(void);
void cpus_destroy(struct cpus *cpus);

/* Whether the set of those that are online has changed since the last call, or the creation. */
bool cpus_have_changed(struct cpus *cpus);
