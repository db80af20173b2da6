/* The sources that are files which a runtime appends to. The readers take over the descriptor. */
#pragma once

#include <sys/types.h>

#include "jit/reader.h"

/* Bounds the time that one look can take. What is left is read by the next; after the last, it is a trouble. */
enum {
    JIT_MAX_BYTES_A_POLL = 256 << 20
};

/* Refuses a symbolic link, and what jit_file_check() refuses. Or -1. */
int jit_file_open(int root_fd, const char *path, uid_t owner, GError **error);

/* `is_stale`: what the file holds now was written by an earlier program with the same pid. */
struct jit_reader *jit_perf_map_create(int fd, bool is_stale, const struct jit_listener *listener);

/* The offset is that of the clock of the process that writes it. */
struct jit_reader *jit_dump_create(int fd, int64_t clock_offset_ns, const struct jit_listener *listener);

/* Runtimes point to their jitdump by mapping a file named jit-PID.dump. Gives that PID, or 0 for another path. */
pid_t jit_dump_pid_of_path(const char *path);

/* Fails unless it is a regular file: `owner`'s, or one of root's that has no other name. */
bool jit_file_check(int fd, const char *path, uid_t owner, GError **error);
