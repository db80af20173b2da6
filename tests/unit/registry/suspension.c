#include "registry/suspension.h"

#include <criterion/criterion.h>

static struct invocation invocation;
static struct suspensions suspensions;
static const struct session first = {.id = 1}, second = {.id = 2};
static char early, late;

static void set_up(void)
{
    suspensions_init(&suspensions, &invocation);
}

static void tear_down(void)
{
    suspensions_deinit(&suspensions);
}

TestSuite(suspension, .init = set_up, .fini = tear_down);

Test(suspension, each_needs_its_own_resume)
{
    for (unsigned depth = 1; depth <= 3; depth++) {
        suspensions_add(&suspensions, &first, NULL);
        cr_assert_eq(invocation.suspension_depth, depth);
    }
    for (unsigned depth = 3; depth-- > 0;) {
        suspensions_resume(&suspensions, &first);
        cr_assert_eq(invocation.suspension_depth, depth);
    }
    cr_assert_null(suspensions_resume(&suspensions, &first));
    cr_assert_eq(invocation.suspension_depth, 0);
}

Test(suspension, a_session_undoes_its_own_before_those_of_others)
{
    suspensions_add(&suspensions, &first, NULL);
    suspensions_add(&suspensions, &second, NULL);
    suspensions_resume(&suspensions, &first);
    cr_assert_not(suspensions_include(&suspensions, &first));
    cr_assert(suspensions_include(&suspensions, &second));
    suspensions_resume(&suspensions, &first);
    cr_assert_eq(invocation.suspension_depth, 0);
}

Test(suspension, a_resume_cancels_the_latest_wait)
{
    suspensions_add(&suspensions, &first, &early);
    suspensions_add(&suspensions, &first, &late);
    cr_assert_eq(suspensions_resume(&suspensions, &first), &late);
    cr_assert_eq(suspensions_complete_one(&suspensions), &early);
    cr_assert_null(suspensions_complete_one(&suspensions));
}

Test(suspension, one_that_has_completed_stays_and_is_not_cancelled)
{
    suspensions_add(&suspensions, &first, &early);
    suspensions_add(&suspensions, &second, &late);
    cr_assert_eq(suspensions_complete_one(&suspensions), &early);
    cr_assert_eq(suspensions_complete_one(&suspensions), &late);
    cr_assert_eq(invocation.suspension_depth, 2);
    cr_assert_null(suspensions_resume(&suspensions, &second));
}
