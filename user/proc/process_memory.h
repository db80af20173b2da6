/* The memory of a live process. Reading it stops nothing. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/memory.h"

struct process_memory {
    struct memory memory;
    pid_t tid;
};

struct process_memory process_memory_of(pid_t tid);

/*
 * The same for a process in which a thread is stopped. That thread may be the one that serves a page, through
 * userfaultfd or FUSE, so a page that would have to be asked for cannot be read.
 */
struct process_memory process_memory_while_stopped(pid_t tid);
