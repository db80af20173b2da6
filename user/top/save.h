/* Writing a window to a file. */
#pragma once

#include "top/window.h"

/* The slices must have their captures. The name picks the format, as for `record -o`. */
bool window_save(const GPtrArray *window, const char *path, bool all_frames, GError **error);

/* A new string: a name in the current folder that has the time in it, and that nothing has yet. */
char *window_fresh_path(void);
