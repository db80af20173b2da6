/* Tells when files are written to. Without inotify, or beyond its limits, a watch never fires. Not thread-safe. */
#pragma once

#include <stdbool.h>

struct file_watches *file_watches_create(void);

/* Every watch must have been dropped. */
void file_watches_destroy(struct file_watches *watches);

/* A watch on an open file, which those who add the same file share until it fires. Each of them drops it once. */
struct file_watch *file_watches_add(struct file_watches *watches, int fd);
void file_watches_drop(struct file_watches *watches, struct file_watch *watch);

/* Borrowed, and readable when there is something to read; or -1. */
int file_watches_fd(const struct file_watches *watches);

/* Fires the watches whose files have been written to, and returns how many those are. */
unsigned file_watches_read(struct file_watches *watches);
bool file_watch_has_fired(const struct file_watch *watch);
