/* Raises the calling thread's priority. */
#pragma once

#include <sys/resource.h>
#include <unistd.h>

/* For a thread that does little, and that a target's thread waits for while it spins. It is no error to be refused. */
static inline void thread_make_urgent(void)
{
    setpriority(PRIO_PROCESS, gettid(), -20);
}
