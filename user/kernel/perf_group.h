/* Perf events of one kind on every thread of some processes, present and future; or on every CPU. */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* These give a descriptor, or -1 with errno. The link keeps the event alive. */
int perf_open(struct perf_event_attr attributes, pid_t tid, int cpu);
int perf_open_with_program(struct perf_event_attr attributes, pid_t tid, int program_fd);
int perf_link_program(int event_fd, int program_fd, uint64_t cookie);

struct perf_group_setup {
    const char *purpose; /* for errors: "the timer" */
    struct perf_event_attr attributes;
    bool follow;          /* forked children inherit the events too */
    int program_fd;       /* or -1 */
    const int *rings;     /* or NULL. For each CPU, the event whose ring takes the records; -1 if it is offline. */
    bool never_every_cpu; /* the event would disturb other processes */
};

struct perf_group *perf_group_create(const struct perf_group_setup *setup);
void perf_group_destroy(struct perf_group *group);

/* Covers each thread exactly once. Where that takes too many events, it covers every CPU instead. */
bool perf_group_add_process(struct perf_group *group, pid_t pid, GError **error);
bool perf_group_add_all(struct perf_group *group, GError **error);

/* The same, also if it covers all already: for when a CPU has come online. */
bool perf_group_cover_cpus_anew(struct perf_group *group, GError **error);

/* With `follow`, this also ends the events that its children have inherited. */
void perf_group_drop_process(struct perf_group *group, pid_t pid);

int perf_cpu_count(void);
