/* The system calls of this CPU, and the types of their parameters. */
#pragma once

#include "symbols/variable.h"

/* NULL for one that is newer than snag. */
const char *system_call_name(int64_t number);

/* That name, or "syscall_NUMBER". Caller frees. */
char *system_call_label(int64_t number);

struct system_call {
    struct variables parameters; /* one of which nothing is known has arg0 to arg5 */
    struct variables result;
    unsigned texts;     /* a bit for each parameter that is a string */
    bool never_returns; /* to the place and with the number that it was made with */
    bool replaces_program;
};

struct system_call system_call_describe(int64_t number, struct arena *arena);
