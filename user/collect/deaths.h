/* Says that a target has died of a signal, which would otherwise look like any other end. */
#pragma once

#include "collect/collector.h"

struct collector *deaths_create(const struct collector_setup *setup);
