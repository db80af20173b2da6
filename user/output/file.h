/*
 * Where output goes: stdout, a device, a pipe or a file, behind a buffer. Append to `buffer`, and call
 * output_file_spill() now and then. The first failure to write is kept, and every later flush reports it.
 */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

enum output_file_flags {
    OUTPUT_BINARY = 1 << 0,   /* refused on a terminal */
    OUTPUT_PRIVATE = 1 << 1,  /* mode 0600 */
    OUTPUT_KEEP_OLD = 1 << 2, /* an existing file becomes FILE.old */
    OUTPUT_REGULAR = 1 << 3,  /* must be a named, regular file */
    OUTPUT_SPOOLED = 1 << 4,  /* a flush hands the bytes to another thread, and a failure shows at a later one */
    OUTPUT_NEW = 1 << 5,      /* fails with STATUS_ALREADY_EXISTS if the name is taken */
};

struct output_file {
    GString *buffer;
    bool colour;   /* a terminal, and NO_COLOR is not set */
    char *path;    /* for messages, "stdout" if there is none */
    int folder_fd; /* -1 for stdout and stderr */
    int fd;
    GError *failure;

    /* The rest is file.c's own. */
    struct spool *spool;
    unsigned flags;
    bool is_regular, is_new, has_begun;
};

/* `path` is NULL or "-" for stdout. Fails if it cannot be written, but leaves an existing file as it is. */
struct output_file *output_file_open(const char *path, unsigned flags, GError **error);

/* Empties the file, or moves it aside. The first flush does this if nothing has yet. */
bool output_file_begin(struct output_file *file, GError **error);

/* Writes the buffer out. A closed pipe is STATUS_CLOSED_PIPE. */
bool output_file_flush(struct output_file *file, GError **error);

/* The same, but a spooled file is then waited for: briefly, to keep it in order with stderr; or until it is done. */
bool output_file_flush_in_order(struct output_file *file, GError **error);
bool output_file_drain(struct output_file *file, GError **error);

/* The bytes that have been flushed and not written yet. */
size_t output_file_backlog(const struct output_file *file);

/* Writes the buffer out if it has grown large. */
void output_file_spill(struct output_file *file);

/* Does not flush. A new file that never began is removed. */
void output_file_close(struct output_file *file);
DEFINE_AUTO(output_file, output_file_close)

bool output_path_is_stdout(const char *path);
