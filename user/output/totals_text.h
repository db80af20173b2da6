/* Totals as a table, or as histograms, for people. */
#pragma once

#include "events/event.h"

/* With a `limit`, that many rows and one for the rest. */
void totals_append_text(GString *out, const struct totals_event *all, size_t limit, bool colour);
