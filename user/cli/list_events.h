/* What `snag list` says of system calls, signals and tracepoints, which are the same for every target. */
#pragma once

#include "probe/spec.h"

bool list_events(const struct probe_spec *spec, bool as_json, GError **error);
