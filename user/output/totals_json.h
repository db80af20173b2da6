/* Totals as `count` and `histogram` events of JSON. */
#pragma once

#include "events/event.h"

/* The line for one row of the table. */
void total_append_json(GString *out, const struct total *total, const struct totals_event *table);
