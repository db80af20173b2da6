#include "registry/session.h"

#include <criterion/criterion.h>

Test(session, the_wait_ends_only_when_every_session_is_ready)
{
    struct session_set set;
    session_set_init(&set);
    cr_assert_eq(session_set_readiness(&set), READINESS_WAITING);
    struct session *first = session_set_open(&set, 1, NULL), *second = session_set_open(&set, 2, NULL);
    first->is_ready = true;
    cr_assert_eq(session_set_readiness(&set), READINESS_WAITING);
    second->is_ready = true;
    cr_assert_eq(session_set_readiness(&set), READINESS_READY);
    session_set_deinit(&set);
}

Test(session, one_that_leaves_is_not_waited_for)
{
    struct session_set set;
    session_set_init(&set);
    session_set_open(&set, 1, NULL)->is_ready = true;
    session_set_close(&set, session_set_open(&set, 2, NULL));
    cr_assert_eq(session_set_readiness(&set), READINESS_READY);
    session_set_deinit(&set);
}

Test(session, the_wait_is_aborted_when_all_have_left)
{
    struct session_set set;
    session_set_init(&set);
    session_set_close(&set, session_set_open(&set, 1, NULL));
    cr_assert_eq(session_set_readiness(&set), READINESS_ABORTED);
    session_set_open(&set, 2, NULL);
    cr_assert_eq(session_set_readiness(&set), READINESS_WAITING);
    session_set_deinit(&set);
}
