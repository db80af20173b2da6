/* Whether snag may use ptrace at all, tried on a child of its own. */
#pragma once

#include "base/error.h"

bool ptrace_works(GError **error);
