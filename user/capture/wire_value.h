/* Values to and from the Value table of schemas/common.fbs. The result borrows from its source and from the arena. */
#pragma once

#include "common.fbs.h"
#include "events/value.h"

/* An array of as many; NULL gives NULL. */
const struct wire_value *values_to_wire(const struct value *values, size_t count, struct arena *arena);

/* A kind that this build does not know becomes VALUE_UNAVAILABLE. */
const struct value *values_from_wire(const struct wire_value *values, size_t count, struct arena *arena);
