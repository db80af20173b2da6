/* The memory of a live process. Reading it stops nothing. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

struct process_memory {
    struct memory memory;
    pid_t tid;
};

struct process_memory process_memory_of(pid_t tid);
