/* Short names for source files, which tables show as the module of Python, Java and JavaScript functions. */
#pragma once

#include <glib.h>

/* The file's name, with its folder for one such as index.js. It points into `path`. */
const char *source_short_name(const char *path);

/*
 * Takes a table whose keys are paths. Sets each value to the shortest end of its key that no other path has, and that
 * is at least its short name.
 */
void source_names_tell_apart(GHashTable *names_by_path);
