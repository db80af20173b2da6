/* The counts and histograms that BPF has kept, as events. */
#pragma once

#include "engine/internal.h"

/* The most called function comes first. */
void totals_emit(struct engine *engine);
