/* Streams of events made up for the tests, and what writers make of them. */
#pragma once

#include "output/output.h"
#include "tests/unit/folder.h"

#define STREAM_START_NS UINT64_C(5000000000)

struct stream {
    struct event_sink *sink;
    struct stack_table *stacks;
    uint64_t time_ns, events;
    struct event_thread thread;
};

/* What a stream says when it is asked before its end. */
extern struct summary_event stream_so_far;

struct stream stream_begin(const struct output_options *options, enum profile_kind profile);

/* Fills in the thread and the time, which advances by a millisecond. */
void stream_write(struct stream *stream, struct event event);

/* Frames are separated by spaces, root first, and may begin with k: (kernel), j: (JIT) or i: (inlined). */
const struct stack *stream_stack(struct stream *stream, const char *frames);
void stream_samples(struct stream *stream, const char *frames, unsigned count);

/* One event of every kind, with values of every kind, and names that no format likes. */
void stream_everything(struct stream *stream);

void stream_end(struct stream *stream);

char *contents_of(const char *path);
void expect_contents(const char *path, const char *expected);
