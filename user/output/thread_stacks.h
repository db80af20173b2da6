/* What `snag stack` prints. */
#pragma once

#include "events/event.h"
#include "output/file.h"

/* Its strings and stacks are borrowed. */
struct thread_stack {
    struct event_thread thread;
    char state;          /* as in /proc */
    int64_t system_call; /* negative if it is in none */
    const struct stack *user, *kernel;
    /* A goroutine has these, and of all the above only a pid and a `user`. */
    uint64_t goroutine;
    const char *goroutine_state;
};

/* For the threads of one process, by rising tid. In text, those that are alike in all but their names share an entry.
 */
void thread_stacks_append_text(struct output_file *file, const struct thread_stack *threads, size_t count,
                               bool is_first, bool folds);
void thread_stacks_append_json(struct output_file *file, const struct thread_stack *threads, size_t count);
