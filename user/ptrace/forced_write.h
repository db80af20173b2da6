/* Writing to memory that its process may not write, which some kernels allow only to a tracer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* `memory` is /proc/TID/mem. The thread is not interrupted. This takes no lock, so a forked child may call it. */
bool forced_write(pid_t tid, int memory, const void *bytes, size_t size, uint64_t address);
