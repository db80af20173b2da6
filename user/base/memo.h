/* Values by a 64-bit key, of which those that were not used lately are dropped once there are many. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* It keeps between `size` and twice as many. A value stays valid until the next one is put or got. */
struct memo *memo_create(unsigned size, GDestroyNotify destroy_value);
void memo_destroy(struct memo *memo);

void *memo_get(struct memo *memo, uint64_t key);
void memo_put(struct memo *memo, uint64_t key, void *value);
