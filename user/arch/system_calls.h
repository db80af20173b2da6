/* The system calls of this CPU, and the types of their parameters. */
#pragma once

#include "symbols/variable.h"

/* A static string; NULL for a system call that is newer than snag. */
const char *system_call_name(int64_t number);

/* That name, or "syscall_NUMBER". Caller frees. */
char *system_call_label(int64_t number);

struct system_call {
    struct variables parameters; /* arg0 to arg5, for a system call that snag does not know */
    struct variables result;
    unsigned texts;     /* a bit for each parameter that is a string */
    bool never_returns; /* it ends the thread, or like rt_sigreturn goes on elsewhere and loses its number */
    bool replaces_program;
};

/* Its variables live in the arena. */
struct system_call system_call_describe(int64_t number, struct arena *arena);
