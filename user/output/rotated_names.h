/* The names of rotated files. For cpu.pb.gz they are cpu.TIME.0001.pb.gz and so on; TIME is the run's start in UTC. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct rotated_name {
    char time[sizeof "20260101T000000Z"];
    unsigned number; /* from 1 */
};

/* Of a run that starts now, before its first file. */
struct rotated_name rotated_name_now(void);

/* The same number, that many seconds later. */
struct rotated_name rotated_name_later(const struct rotated_name *name, unsigned seconds);

/* A new string. `path` is what the user gave to -o. */
char *rotated_name_format(const char *path, const struct rotated_name *name);

/* Whether rotated_name_format() could have made exactly this file name, in the folder of `path`. */
bool rotated_name_parse(const char *path, const char *file_name, struct rotated_name *name);

/* Two struct rotated_name, the older first. */
int rotated_name_compare(const void *left, const void *right);
