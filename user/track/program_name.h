/* A program that was started through a link, as redis-server is, goes by the link's name. */
#pragma once

#include <sys/types.h>

#include "symbols/binary.h"

/* That name, if `program` is the thread's and the name is not just short for the file's; else NULL. Caller frees. */
char *program_name_by_link(pid_t tid, const char *comm, int root_fd, struct binary *program);
