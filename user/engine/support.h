/* What this kernel and these privileges allow, found by trying each thing on snag itself. */
#pragma once

#include "base/error.h"

struct support {
    const char *name;
    bool is_essential;
    bool works;
    char *detail; /* why not, and what snag does without it; NULL if it works */
};

/* A new array of struct support, which frees the details. */
GArray *support_check(void);
