/* Sending profiles to a Pyroscope server. This wires the parts of the folder together. */
#pragma once

#include "events/event.h"

struct push_options {
    const char *url;
    const char *config_path; /* or NULL */
    GPtrArray *labels;       /* of NAME=VALUE; or NULL */
    size_t queue_size;       /* in bytes; 0 for the default */
};

/* Checks the options and takes the credentials out of the environment, so it comes before any thread. It sends nothing.
 */
struct push *push_create(const struct push_options *options, GError **error);
void push_destroy(struct push *push);
DEFINE_AUTO(push, push_destroy)

/* A new sink that pushes what it gets, once in each period. It must be destroyed before the push. */
struct event_sink *push_open_sink(struct push *push, uint64_t period_ns);

/* After the run: see push_sender_finish(). */
bool push_finish(struct push *push, GError **error);
