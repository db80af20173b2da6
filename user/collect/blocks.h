/* The heap's blocks that are in use, as samples that weigh their bytes. */
#pragma once

#include "collect/collector.h"

struct collector *blocks_create(const struct collector_setup *setup);
