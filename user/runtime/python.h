/* The runtime that names CPython's frames. */
#pragma once

#include "managed/cpython.h"
#include "runtime/runtime.h"

struct runtime *python_runtime_create(const struct runtime_setup *setup);

/* The layout of a context's interpreter, with that process's addresses; false if it has none that snag reads. */
bool python_find_in(const struct context *context, struct module **module, struct python_layout *layout);

/* Where the process has a variable of its interpreter's, of which its program may have taken a copy; or 0. */
uint64_t python_address_of(const struct context *context, const struct module *interpreter, const char *name);
