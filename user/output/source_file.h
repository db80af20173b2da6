/* The text of a source file that a profile names. The name came from a target, and may be that of anything. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"

struct source_file {
    char *text;
    GPtrArray *lines;     /* into `text`, without their line ends */
    uint64_t modified_ns; /* Unix time */
};

/* Only a regular file of a sane size, and for root only one that everybody may read. */
struct source_file *source_file_read(const char *path, GError **error);
void source_file_destroy(struct source_file *source);
DEFINE_AUTO(source_file, source_file_destroy)

/* Appends a line, counted from 1, as printable text with spaces for tabs; nothing if there is no such line. */
void source_file_append_line(const struct source_file *source, uint64_t number, GString *out);
