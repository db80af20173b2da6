/* The text files that the kernel makes up as they are read, and the lists of ids in them. */
#pragma once

#include <glib.h>

/* The whole file, or NULL with errno set. Caller frees. */
char *kernel_text_read(int directory_fd, const char *path);

/* Sorts an array of pid_t, and drops repeats. */
void ids_sort_unique(GArray *ids);
