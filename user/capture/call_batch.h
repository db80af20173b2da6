/* Many calls in one Calls table of schemas/capture.fbs, which has their names and types only once. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "capture.fbs.h"

struct call_batch *call_batch_create(void);
void call_batch_destroy(struct call_batch *batch);

/* Copies what it needs. */
void call_batch_add(struct call_batch *batch, uint32_t delay_ns, const struct capture_call *call);
bool call_batch_is_full(const struct call_batch *batch);

/* Borrows from the batch, until that changes. */
struct capture_calls call_batch_contents(const struct call_batch *batch);
void call_batch_clear(struct call_batch *batch);

/*
 * Takes the first call off `rest`, which must have a row. The call borrows from that table and from the arena.
 * False if the table is damaged.
 */
bool call_batch_take(struct capture_calls *rest, struct capture_call *call, struct arena *arena, GError **error);
