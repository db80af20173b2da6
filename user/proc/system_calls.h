/* The names of system calls. */
#pragma once

#include <stdint.h>

/* NULL for one that is newer than the kernel headers with which snag was built. */
const char *system_call_name(int64_t number);
