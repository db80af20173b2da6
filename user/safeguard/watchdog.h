/*
 * A thread for what the targets' safety cannot wait with while the main thread reads DWARF or downloads: it keeps
 * --max-rate, lifts the uprobes for other debuggers and from rewritten files, and gives forked children their gates.
 */
#pragma once

#include "kernel/uprobes.h"

struct watchdog_setup {
    struct kernel *kernel; /* borrowed, like the set */
    struct uprobe_set *uprobes;
    uint64_t max_rate; /* 0: none */
    /* A process that has a loader gate has forked a target. Runs on the watchdog's thread. */
    void (*on_fork)(void *user, pid_t parent, pid_t child);
    void *user;
};

/* It becomes the rule of the set. */
struct watchdog *watchdog_create(const struct watchdog_setup *setup, GError **error);
void watchdog_destroy(struct watchdog *watchdog);

/* Lifts every uprobe for good. Any thread may call this. */
void watchdog_cut_off(struct watchdog *watchdog);

/* Borrowed. */
struct debuggers *watchdog_debuggers(struct watchdog *watchdog);
