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

enum {
    STEPS = 200
};

/* What became of the suspension that each step may have added. Its waiter is its own entry. */
struct request {
    const struct session *owner; /* NULL if there is none, or it was resumed */
    bool waits;
};

/* The last one of `owner`, or with NULL of any. */
static struct request *latest(struct request requests[STEPS], const struct session *owner)
{
    struct request *found = NULL;
    for (struct request *request = requests; request < requests + STEPS; request++)
        if (request->owner && (!owner || request->owner == owner))
            found = request;
    return found;
}

static bool resumes_agree(struct request requests[STEPS], const struct session *session)
{
    struct request *undone = latest(requests, session) ?: latest(requests, NULL);
    bool agrees = suspensions_resume(&suspensions, session) == (undone && undone->waits ? undone : NULL);
    if (undone)
        *undone = (struct request){0};
    return agrees;
}

static bool completions_agree(struct request requests[STEPS])
{
    for (struct request *request = requests; request < requests + STEPS; request++) {
        if (request->waits && suspensions_complete_one(&suspensions) != request)
            return false;
        request->waits = false;
    }
    return !suspensions_complete_one(&suspensions);
}

Test(suspension, agree_with_a_log_of_every_request)
{
    static const struct session sessions[3];
    for (unsigned seed = 0; seed < 20; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct request requests[STEPS] = {0};
        unsigned depth = 0, step = 0;
        for (bool agrees = true; agrees && step < STEPS; step += agrees) {
            const struct session *session = &sessions[g_rand_int_range(random, 0, G_N_ELEMENTS(sessions))];
            int choice = g_rand_int_range(random, 0, 9);
            if (choice < 4) {
                requests[step] = (struct request){session, g_rand_boolean(random)};
                suspensions_add(&suspensions, session, requests[step].waits ? &requests[step] : NULL);
                depth++;
            } else if (choice < 8) {
                agrees = resumes_agree(requests, session);
                depth -= depth > 0;
            } else {
                agrees = completions_agree(requests);
            }
            agrees &= invocation.suspension_depth == depth &&
                      suspensions_include(&suspensions, session) == (latest(requests, session) != NULL);
        }
        cr_assert_eq(step, STEPS, "with seed %u they differ at step %u", seed, step);
        tear_down();
        set_up();
    }
}
