/* The uprobe_multi link of Linux 6.6, which libbpf 1.1 and its kernel headers do not know. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    UPROBE_MULTI_ATTACH_TYPE = 48
};

struct uprobe_multi {
    const char *path;
    const uint64_t *offsets, *semaphores, *cookies; /* the last two may be NULL */
    uint32_t count;
    bool at_return;
    pid_t pid; /* 0: every process */
};

/* A link's descriptor, or -1 with errno. */
int uprobe_multi_link(int program_fd, const struct uprobe_multi *probes);

/* A program that does nothing, for trying links and for measuring the least that one costs; or -1 with errno. */
int uprobe_multi_load_empty_program(void);

/* Whether a program can change a thread's registers, and the kernel then leaves the probed instruction out. */
bool uprobe_multi_can_emulate(void);

/* False also where the pid filter matches one thread only, as it did until 6.10. */
bool uprobe_multi_works(void);
