/* Totals to and from the Count and Group tables of schemas/capture.fbs. The results borrow from the arena. */
#pragma once

#include "capture/dictionary.h"
#include "capture/interner.h"

/* A Count if the first version of the format can say all of it, and else a Group. */
struct capture_body total_to_wire(const struct total *total, const struct totals_event *table,
                                  struct interner *interner, struct arena *arena);

/* A table of one row. `group` is NULL for a Count that stands alone. */
struct totals_event total_from_wire(const struct capture_count *count, const struct capture_group *group,
                                    struct dictionary *dictionary, struct arena *arena);
