#include "debug/thread_state.h"

#include <criterion/criterion.h>
#include <glib.h>

/* What the tracer and the suspender really have, kept by the inputs and the effects alone. */
struct world {
    int holds;
    bool is_pursued, is_parked, has_stop;
};

static bool can_come(const struct world *world, enum thread_input input)
{
    switch (input) {
    case INPUT_PURSUIT_BEGUN:
        return !world->is_pursued && !world->holds;
    case INPUT_PARKED:
    case INPUT_PURSUIT_WON:
        return world->is_pursued;
    case INPUT_ESCAPED:
        return world->is_pursued && world->is_parked;
    case INPUT_LOOKED_AT:
        return world->holds;
    default:
        return true;
    }
}

static void apply(struct world *world, enum thread_input input, unsigned effects)
{
    world->holds = input == INPUT_GONE ? 0 : world->holds + (input == INPUT_HIT || input == INPUT_PURSUIT_WON);
    world->is_pursued = (world->is_pursued || input == INPUT_PURSUIT_BEGUN) && input != INPUT_PURSUIT_WON;
    if (effects & EFFECT_END_PURSUIT) {
        cr_assert(world->is_pursued);
        world->is_pursued = false;
    }
    if (effects & EFFECT_FORGET_STOP) {
        cr_assert(world->has_stop);
        world->has_stop = false;
    }
    world->holds -= (effects & EFFECT_RELEASE_HOLD) != 0;
    world->is_parked = world->is_pursued && (input == INPUT_PARKED || (world->is_parked && input != INPUT_ESCAPED));
    if (input == INPUT_PARKED || input == INPUT_LOOKED_AT) {
        cr_assert_not(world->has_stop, "an earlier stop is leaked");
        world->has_stop = true;
    }
}

Test(thread_state, no_order_of_inputs_leaks_or_loses_a_hold_a_pursuit_or_a_stop)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct world world = {0};
    enum thread_state state = THREAD_RUNNING;
    unsigned visited = 0;
    for (int turn = 0; turn < 20000; turn++) {
        enum thread_input input = g_rand_int_range(random, 0, THREAD_INPUT_COUNT);
        struct thread_transition next = thread_state_next(state, input);
        if (!can_come(&world, input)) {
            cr_assert(next.state == state && !next.effects, "input %d in state %d", input, state);
            continue;
        }
        apply(&world, input, next.effects);
        state = next.state;
        visited |= 1U << state;
        cr_assert_eq(world.holds, thread_state_has_hold(state));
        cr_assert_eq(world.is_pursued, thread_state_is_pursued(state));
        cr_assert_eq(world.has_stop, thread_state_is_shown(state));
        cr_assert((input != INPUT_RELEASED && input != INPUT_GONE) || state == THREAD_RUNNING);
    }
    cr_assert_eq(visited, (1U << THREAD_STATE_COUNT) - 1);
}
