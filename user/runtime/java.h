/* The runtime that unwinds and names HotSpot's frames. */
#pragma once

#include "runtime/runtime.h"

struct runtime *java_runtime_create(const struct runtime_setup *setup);
