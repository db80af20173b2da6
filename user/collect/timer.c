#include "collect/timer.h"

#include "base/clock.h"

struct sample_timer {
    struct targets *targets;
    struct shared_state *shared;
    struct perf_group *events;
};

struct sample_timer *sample_timer_start(struct kernel *kernel, struct targets *targets, unsigned hertz, GError **error)
{
    if (hertz > MAX_TIMER_HERTZ) {
        error_set(error, STATUS_INVALID_ARGUMENT, "more than %d samples a second would slow the target badly",
                  MAX_TIMER_HERTZ);
        return NULL;
    }
    struct perf_group_setup setup = {
        .purpose = "the timer",
        .attributes = {.type = PERF_TYPE_SOFTWARE,
                       .config = PERF_COUNT_SW_CPU_CLOCK,
                       .sample_period = NS_PER_SECOND / hertz,
                       /* An idle CPU has no scheduler ticks, so its samples would add up to a throttle. */
                       .exclude_idle = true},
        .program_fd = kernel_program(kernel, PROGRAM_TIMER, false, error),
    };
    if (setup.program_fd < 0)
        return NULL;
    struct sample_timer *timer = g_new(struct sample_timer, 1);
    *timer = (struct sample_timer){targets, kernel_state(kernel), perf_group_create(&setup)};
    timer->shared->timer_period_ns = setup.attributes.sample_period;
    /* On every CPU, whatever the targets: see bpf/ticks.h. */
    if (!perf_group_add_all(timer->events, error) || !targets_add_group(targets, timer->events, error))
        g_clear_pointer(&timer, sample_timer_stop);
    return timer;
}

void sample_timer_stop(struct sample_timer *timer)
{
    targets_remove_group(timer->targets, timer->events);
    perf_group_destroy(timer->events);
    /* The period stays, since samples that are still in the ring are weighed by it. */
    g_free(timer);
}
