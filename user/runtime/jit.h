/* The runtime for code that a JIT announces by itself: through descriptors, a jitdump or a perf map. */
#pragma once

#include "runtime/runtime.h"

struct runtime *jit_runtime_create(const struct runtime_setup *setup);

/* Whether it is a file that defines a JIT descriptor. */
bool jit_is_offered_by(const struct module *module);
