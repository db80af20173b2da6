#include "bpf/tick_count.h"

#include <criterion/criterion.h>

static const __u64 PERIOD = 1000000;

Test(tick_count, throttled_periods_count_for_a_thread_that_ran_through_them)
{
    cr_assert_eq(ticks_after_throttle(4 * PERIOD, 104 * PERIOD, 100 * PERIOD, PERIOD), 4);
    cr_assert_eq(ticks_lost_to_throttle(4 * PERIOD + 5000, 4, PERIOD), 0);
}

Test(tick_count, a_thread_is_not_billed_for_its_sleep)
{
    cr_assert_eq(ticks_after_throttle(80 * PERIOD, 102 * PERIOD, 100 * PERIOD, PERIOD), 2);
    cr_assert_eq(ticks_after_throttle(80 * PERIOD, 100 * PERIOD, 101 * PERIOD, PERIOD), 1);
    cr_assert_eq(ticks_lost_to_throttle(80 * PERIOD, 2, PERIOD), 0);
}

Test(tick_count, a_tick_stands_for_no_more_than_its_throttle_or_the_limit)
{
    cr_assert_eq(ticks_after_throttle(4 * PERIOD, 900 * PERIOD, 0, PERIOD), 4);
    cr_assert_eq(ticks_after_throttle(500 * PERIOD, 900 * PERIOD, 0, PERIOD), MAX_OWED_NS / PERIOD);
}

Test(tick_count, the_rest_of_a_short_throttle_is_lost)
{
    cr_assert_eq(ticks_lost_to_throttle(4 * PERIOD, 1, PERIOD), 3);
}

Test(tick_count, throttles_of_any_length_add_up_to_the_cpu_time)
{
    for (__u64 gap = PERIOD; gap < MAX_JIFFY_NS; gap += PERIOD / 7) {
        __u64 ticks = 0;
        for (int i = 1; i <= 1000; i++)
            ticks += ticks_after_throttle(gap, i * gap, ticks * PERIOD, PERIOD);
        cr_assert_eq(ticks, (1000 * gap + PERIOD - 1) / PERIOD, "throttles of %llu ns", gap);
    }
}

Test(tick_count, a_tick_is_one_however_late_it_comes)
{
    for (__u64 late = 0; late < 200 * PERIOD; late += PERIOD / 20 + 1) {
        cr_assert_eq(ticks_with_lateness(1, late, false, PERIOD), 1, "%llu ns late", late);
        /* A guest's kernel may count the absence as CPU time. Without a throttle, the next tick does not claim it. */
        cr_assert_eq(ticks_after_throttle(0, late + PERIOD, 0, PERIOD), 1, "after one %llu ns late", late);
    }
}

Test(tick_count, lateness_is_wall_time_unless_the_machine_was_paused)
{
    cr_assert_eq(ticks_with_lateness(1, 5000, true, PERIOD), 1);
    cr_assert_eq(ticks_with_lateness(1, 29 * PERIOD + 5000, true, PERIOD), 30);
    cr_assert_eq(ticks_with_lateness(1, 2ULL * MAX_OWED_NS, true, PERIOD), 1);
    cr_assert_eq(ticks_with_lateness(4, 5000, true, PERIOD), 4, "a throttle still counts");
}
