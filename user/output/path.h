/*
 * Reaching the place of an output as root without being led elsewhere. A symbolic link of another user is never
 * followed, and in a folder that others may write to, neither a link nor another user's file is written to.
 * Under sudo, what is created belongs to the user who called it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* An O_PATH descriptor of the folder that holds `path`, or -1. */
int output_path_open_folder(const char *path, GError **error);

/* A descriptor of the folder `path` itself, which is created with those above it where they are missing. Or -1. */
int output_path_ensure_folder(const char *path, GError **error);

/* Opens what is at `path` in that folder for writing, as it is. Succeeds with -1 in `fd` if nothing is there. */
bool output_path_open_existing(int folder_fd, const char *path, int *fd, GError **error);

/* Creates the file at `path` in that folder, where nothing may be yet. Or -1, with errno set. */
int output_path_create(int folder_fd, const char *path, mode_t mode, GError **error);

/* The same for a private folder. */
int output_path_create_folder(int folder_fd, const char *name);

/* The last part of `path`. */
const char *output_path_name(const char *path);
