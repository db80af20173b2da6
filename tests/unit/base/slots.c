#include "base/slots.h"

#include <criterion/criterion.h>
#include <glib.h>

enum {
    CAPACITY = 200
};

static bool has_room(const bool *is_taken, uint32_t count)
{
    uint32_t run = 0;
    for (uint32_t slot = 1; slot < CAPACITY && run < count; slot++)
        run = is_taken[slot] ? 0 : run + 1;
    return run == count;
}

Test(slots, runs_never_overlap_and_are_refused_only_without_room)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct slots *slots = slots_create(CAPACITY);
    bool is_taken[CAPACITY] = {0};
    uint32_t lengths[CAPACITY] = {0}, refusals = 0;
    for (int turn = 0; turn < 20000; turn++) {
        uint32_t victim = g_rand_int_range(random, 1, CAPACITY), count = g_rand_int_range(random, 1, 20);
        if (lengths[victim]) {
            slots_give_back(slots, victim, lengths[victim]);
            memset(&is_taken[victim], false, lengths[victim]);
            lengths[victim] = 0;
        }
        uint32_t first = slots_take(slots, count);
        cr_assert_eq(first != 0, has_room(is_taken, count));
        refusals += !first;
        for (uint32_t slot = first; first && slot < first + count; slot++) {
            cr_assert(slot < CAPACITY && !is_taken[slot]);
            is_taken[slot] = true;
            lengths[first] = count;
        }
    }
    cr_assert(refusals > 0 && refusals < 19900);
    slots_destroy(slots);
}

Test(slots, one_that_is_given_back_is_the_last_to_be_used_again)
{
    struct slots *slots = slots_create(5);
    for (uint32_t turn = 0; turn < 12; turn++) {
        cr_assert_eq(slots_take(slots, 1), turn % 4 + 1);
        slots_give_back(slots, turn % 4 + 1, 1);
    }
    slots_destroy(slots);
}
