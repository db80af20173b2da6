/* Timer samples. Those of a runtime that names its code late are unwound at once, and wait here for the names. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct collector *samples_create(const struct collector_setup *setup);
