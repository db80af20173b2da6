/* What there is to know about each format, other than how to write it. */
#pragma once

#include "output/writer.h"

struct format {
    const char *name;
    const char *endings[3]; /* of the file names that ask for it, up to a NULL */
    writer_create *create;
    unsigned file_flags;
    bool only_samples; /* calls and counts reach it as samples */
    bool can_diff, can_invert;
};

const struct format *format_of(enum output_format format);

/* Where the ending that tells a file's format begins; for other names the last dot, or else the end. */
const char *format_ending_of_path(const char *path);
