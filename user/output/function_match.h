/* Finding the function that somebody has named on the command line. */
#pragma once

#include "base/error.h"

/* `name` may have parameters that `wanted` lacks, and may be several names of one piece of code: memcpy|memmove. */
bool function_matches(const char *name, const char *wanted);

/* Sets the error for a function that no stack has. It suggests those of the printable `names` that contain `wanted`. */
void function_not_found(GError **error, const char *wanted, const GPtrArray *names);
