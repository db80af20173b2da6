/* Takes the calls that can never return out of BPF's tables, which would otherwise fill with them. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct collector *dead_calls_create(const struct collector_setup *setup);
