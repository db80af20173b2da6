/*
 * Hands out runs of consecutive slots. It goes round, so that a slot is used again only long after it was given back:
 * the kernel may still be running with the old contents. Slot 0 is never handed out.
 */
#pragma once

#include <stdint.h>

struct slots *slots_create(uint32_t capacity);
void slots_destroy(struct slots *slots);

/* The first of `count` slots, which is above 0; or 0 if no run of them is free. */
uint32_t slots_take(struct slots *slots, uint32_t count);
void slots_give_back(struct slots *slots, uint32_t first, uint32_t count);
