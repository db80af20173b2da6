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

Test(session, readiness_agrees_with_two_counts)
{
    for (unsigned seed = 0; seed < 20; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct session_set set;
        session_set_init(&set);
        struct session *slots[3] = {0};
        unsigned present = 0, ready = 0;
        for (unsigned step = 0; step < 100; step++) {
            struct session **slot = &slots[g_rand_int_range(random, 0, G_N_ELEMENTS(slots))];
            if (!*slot) {
                *slot = session_set_open(&set, step, NULL);
                present++;
            } else if (g_rand_boolean(random)) {
                ready += !(*slot)->is_ready;
                (*slot)->is_ready = true;
            } else {
                ready -= (*slot)->is_ready;
                present--;
                session_set_close(&set, g_steal_pointer(slot));
            }
            enum readiness expected = !present           ? READINESS_ABORTED
                                      : ready == present ? READINESS_READY
                                                         : READINESS_WAITING;
            cr_assert_eq(session_set_readiness(&set), expected, "seed %u, step %u", seed, step);
        }
        session_set_deinit(&set);
    }
}
