/* From BPF's records to events. */
#pragma once

#include "engine/placement.h"

void records_handle(struct engine *engine, const struct record *record);

/* An event with the record's time and thread, whose strings are borrowed. `context` may be NULL. */
struct event records_event(struct engine *engine, struct context *context, const struct record *record,
                           enum event_kind kind);

/* The values of a site's variables, from what the record holds. They live until the record is done. */
const struct value *records_values(struct engine *engine, const struct record *record, struct variables variables);
