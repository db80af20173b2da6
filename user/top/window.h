/* The samples of the last few intervals. Nothing in a window changes once it is made, so any thread may read it. */
#pragma once

#include "output/call_tree.h"

/* The strings are printable. */
struct slice_process {
    pid_t pid;
    char *name, *cgroup;
};

/* One interval. */
struct slice {
    struct call_tree *tree;
    const struct call_node *root; /* each of its children stands for a process */
    GPtrArray *processes;         /* struct slice_process */
    GString *capture;             /* the same samples as a whole capture; empty unless that was asked for */
    uint64_t from_ns, to_ns;      /* since the start of the run */
    uint64_t lost, incomplete;
};

/* The process for which the label of one of the root's children stands. */
const struct slice_process *slice_process_of(const struct slice *slice, const struct call_label *label);

/* A window is an array of one or more struct slice, oldest first. The taker gets a reference of its own. */
typedef bool window_taker(void *user, GPtrArray *window, GError **error);

struct window_options {
    unsigned slice_count;
    bool all_frames;
    bool keeps_captures;
    window_taker *take;                  /* is called at the end of each interval */
    size_t (*backlog)(const void *user); /* as that of a sink; may be NULL */
    void (*begin)(void *user);           /* is called as the run starts; may be NULL */
    void *user;
};

/* A sink for the streams of intervals.h. */
struct event_sink *window_sink_create(const struct window_options *options);
