/* The timer on whose ticks BPF samples the targets. */
#pragma once

#include "track/targets.h"

enum {
    DEFAULT_TIMER_HERTZ = 999, /* not round, so that samples do not fall in step with the target's own timers */
    MAX_TIMER_HERTZ = 20000,
};

/* Borrows the targets until it is stopped. */
struct sample_timer *sample_timer_start(struct kernel *kernel, struct targets *targets, unsigned hertz, GError **error);
void sample_timer_stop(struct sample_timer *timer);
