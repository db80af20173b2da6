#include "base/slots.h"

#include <glib.h>
#include <stdbool.h>

struct slots {
    uint32_t capacity, next;
    bool is_taken[];
};

struct slots *slots_create(uint32_t capacity)
{
    struct slots *slots = g_malloc0(sizeof *slots + capacity);
    slots->capacity = capacity;
    slots->next = 1;
    return slots;
}

void slots_destroy(struct slots *slots)
{
    g_free(slots);
}

uint32_t slots_take(struct slots *slots, uint32_t count)
{
    uint32_t run = 0;
    for (uint64_t looked = 0; looked < 2 * (uint64_t)slots->capacity; looked++) {
        if (slots->next == slots->capacity) {
            slots->next = 1;
            run = 0;
        }
        run = slots->is_taken[slots->next++] ? 0 : run + 1;
        if (run == count) {
            memset(&slots->is_taken[slots->next - count], true, count);
            return slots->next - count;
        }
    }
    return 0;
}

void slots_give_back(struct slots *slots, uint32_t first, uint32_t count)
{
    memset(&slots->is_taken[first], false, count);
}
