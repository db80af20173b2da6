/* The runtime that names V8's frames. */
#pragma once

#include "runtime/runtime.h"

struct runtime *javascript_runtime_create(const struct runtime_setup *setup);
