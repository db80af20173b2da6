/* Off-CPU samples: the stack on which a thread blocked, weighted by how long it stayed off the CPU. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct collector *waits_create(const struct collector_setup *setup);
