/* Values in the formats that gdb and printf name by a letter. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "events/value.h"

#define VALUE_FORMATS "xzdutoca"

/* With each integer in it spelled by one of VALUE_FORMATS. `size` is its own, in bytes, or 0 if that is unknown. */
struct value value_in_format(struct value value, char letter, size_t size, struct arena *arena);

/* Counts the conversions of a printf format, and refuses those that format_append() does not know. */
bool format_check(const char *format, size_t *count, GError **error);

/* Appends printable text, with the format's own newlines and tabs. */
void format_append(GString *out, const char *format, const struct value *values, size_t count);
