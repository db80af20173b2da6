/* The threads that a profile's samples belong to, numbered in the order in which they are first met. */
#pragma once

#include "events/event.h"
#include "output/pair_map.h"

struct listed_thread {
    uint32_t number;
    pid_t pid, tid;
    char *comm; /* its latest name, as the target's bytes */
};

/* A zeroed list is empty. */
struct thread_list {
    GPtrArray *threads; /* of struct listed_thread, by number; NULL while there are none */
    struct pair_map by_id;
};

/* The thread's number. */
uint32_t thread_list_add(struct thread_list *list, const struct event_thread *thread);

size_t thread_list_count(const struct thread_list *list);

/* "worker 12/14", or "app 12" for a process's first thread. Printable, and the caller's to free. */
char *thread_list_name(const struct thread_list *list, uint32_t number);

void thread_list_clear(struct thread_list *list);
