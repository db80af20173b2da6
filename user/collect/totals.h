/* The counts and histograms that BPF has kept, as events at the end of each interval and of the run. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct collector *totals_create(const struct collector_setup *setup);
