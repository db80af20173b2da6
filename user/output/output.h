/* One writer for each format, each an event_sink. */
#pragma once

#include "events/event.h"

#define DEFAULT_CAPTURE "snag.data"

enum output_format {
    FORMAT_TEXT, /* calls, returns, totals and JIT symbols, as they come */
    FORMAT_JSON,
    FORMAT_TOP,
    FORMAT_FOLDED,
    FORMAT_SVG,
    FORMAT_PERF,
    FORMAT_SCRIPT,
    FORMAT_PPROF,
    FORMAT_TRACE,
    FORMAT_SPEEDSCOPE,
    FORMAT_HTML,
    FORMAT_CAPTURE,
};

/* Other ways to show a profile than a format's usual one. At most one of the first three is set. */
struct view_options {
    bool is_inverted;      /* roots and leaves are swapped */
    const char *callers;   /* top only: who calls this function, and what it calls */
    const char *annotated; /* top only: this function's weight by source line */
    double least_percent;  /* a tree in text leaves out the branches below this share of it */
};

struct output_options {
    enum output_format format;
    const char *path; /* NULL or "-": stdout */
    bool must_be_new; /* a file that exists is STATUS_ALREADY_EXISTS */
    bool by_thread;
    bool all_frames;     /* also those that a view for people folds away */
    bool is_live;        /* the source cannot wait, so only EVENT_SUMMARY waits for a slow reader */
    bool is_diff;        /* two whole streams will be written, the old one first: top, folded and svg compare them */
    bool may_show_table; /* nobody asked for this format, so totals with keys or values are shown as text instead */
    unsigned limit;      /* of the rows of totals; 0 for the format's default */
    uint64_t rotate_ns;  /* start a new self-contained file this often; 0: never */
    unsigned keep;       /* how many of those files to keep; 0: all */
    struct view_options view;
};

/* By its name on the command line. The error lists the names. */
bool output_format_of_name(const char *name, enum output_format *format, GError **error);

/* The format that a file's name asks for, or `otherwise`. */
enum output_format output_format_of_path(const char *path, enum output_format otherwise);

/*
 * Fails at once if the output cannot be written. An existing file is left as it is until EVENT_START,
 * so a run that fails before it begins loses nothing.
 */
struct event_sink *output_open(const struct output_options *options, GError **error);

/* A sink that writes to both, and owns them. */
struct event_sink *output_tee(struct event_sink *first, struct event_sink *second);

/* The closing lines on stderr: events, losses, incomplete stacks with the reasons. `path` may be NULL. */
void output_log_summary(const struct summary_event *summary, const char *noun, const char *path);
