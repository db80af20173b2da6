#include "bpf/tick_count.h"

#include <criterion/criterion.h>

enum {
    PERIOD = 1000000,
    START = 1000 * PERIOD,
};

Test(tick_count, throttled_periods_count)
{
    __u64 last = START;
    cr_assert_eq(count_ticks(&last, START + 4 * PERIOD + 5000, 5000, PERIOD), 4);
}

/* As the kernel does it: the timer is next due at the first point of its grid after it has fired. */
Test(tick_count, a_tick_is_one_however_late_it_comes)
{
    for (__u64 late = 0; late < 200ULL * PERIOD; late += PERIOD / 20 + 1) {
        __u64 last = START, due = START + PERIOD, next_due = due + (late / PERIOD + 1) * PERIOD;
        cr_assert_eq(count_ticks(&last, due + late, late, PERIOD), 1, "%llu ns late", late);
        cr_assert_eq(count_ticks(&last, next_due + 5000, 5000, PERIOD), 1, "after one %llu ns late", late);
    }
}

Test(tick_count, lateness_counts_where_it_is_no_absence)
{
    __u64 last = START;
    cr_assert_eq(count_ticks(&last, START + 30 * PERIOD, 0, PERIOD), 30);
    cr_assert_eq(count_ticks(&last, START + 30 * PERIOD + 2ULL * MAX_OWED_NS, 0, PERIOD), 1);
}
