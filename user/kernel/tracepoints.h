/* The kernel's tracepoints and the types of their arguments, from its BTF. */
#pragma once

#include "symbols/variable.h"

struct tracepoints *tracepoints_open(GError **error);
void tracepoints_close(struct tracepoints *tracepoints);

/* A new, sorted array of the names that match a glob. They last as long as the catalogue. */
GPtrArray *tracepoints_match(const struct tracepoints *tracepoints, const char *pattern);

/* The variables live in the arena, and their types as long as the catalogue. */
struct variables tracepoint_arguments(struct tracepoints *tracepoints, const char *name, struct arena *arena);
