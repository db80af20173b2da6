/* A target's root directory. All binaries under one root share one descriptor. NULL stands for snag's own root. */
#pragma once

struct root *root_acquire(int fd);
void root_release(struct root *root);

/* Opens a regular file for reading, or gives -1. Neither links nor ".." lead out of the root. */
int root_open_file(const struct root *root, const char *path);
