/* Calls and returns: pairs them by frame, and finds the calls that will never return. */
#pragma once

#include "collect/collector.h"

/* Borrows the setup. */
struct collector *calls_create(const struct collector_setup *setup);
