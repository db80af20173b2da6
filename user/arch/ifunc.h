/* An IFUNC's symbol is a resolver, which the loader calls once to choose among implementations. */
#pragma once

#include "probe/code.h"

/*
 * Appends every function (uint64_t) whose address the resolver takes, and so could choose. Returns NULL, or a static
 * string that says why they cannot be told.
 */
const char *ifunc_implementations(struct binary *binary, uint64_t resolver, GArray *addresses);
