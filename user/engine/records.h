/* From BPF's records to events. */
#pragma once

#include "engine/placement.h"

void records_handle(struct engine *engine, const struct record *record);

/* An event with the record's time and thread, whose strings are borrowed. `context` may be NULL. */
struct event records_event(struct engine *engine, struct context *context, const struct record *record,
                           enum event_kind kind);

enum {
    MAX_RECORD_COPIES = VM_FETCH_SIZE / sizeof(struct vm_copy)
};

/* The memory that a site's `fetch` copied into the record. Returns how many pieces there are. */
size_t records_copies(const struct record *record, struct memory_piece pieces[MAX_RECORD_COPIES]);

/* The values of a site's variables, from what the record holds. They live until the record is done. */
const struct value *records_values(struct engine *engine, const struct record *record, struct variables variables);
