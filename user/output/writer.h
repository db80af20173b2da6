/*
 * A writer turns events into one format's bytes. It only appends to its file's buffer: opening, flushing, rotating
 * and reporting failures are the same for every format, and output.c does them.
 */
#pragma once

#include "output/file.h"
#include "output/output.h"

struct writer {
    void (*write)(struct writer *writer, const struct event *event);
    /* For a writer that holds events back: all before `time_ns` have come. May be NULL. */
    void (*flush)(struct writer *writer, uint64_t time_ns);
    void (*destroy)(struct writer *writer);
    struct output_file *file;
};

typedef struct writer *writer_create(const struct output_options *options);

writer_create text_writer_create;
writer_create json_writer_create;
writer_create top_writer_create;
writer_create folded_writer_create;
writer_create svg_writer_create;
writer_create perf_writer_create;
writer_create script_writer_create;
writer_create pprof_writer_create;
writer_create trace_writer_create;
writer_create speedscope_writer_create;
writer_create page_writer_create;
writer_create capture_writer_create;

/* What top_writer_create() gives for a view. */
writer_create callers_writer_create;
writer_create annotation_writer_create;

/* For a writer that owns nothing but itself. */
static inline void writer_free(struct writer *writer)
{
    g_free(writer);
}
