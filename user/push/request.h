/* The body of one call of Push: a push.v1.PushRequest in protobuf's binary form. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct push_count {
    uint64_t profiles, samples;
};

struct push_request {
    GString *body;
    struct push_count count;
    size_t plain_size; /* of its profiles without compression, which is what a store's limits go by */

    /* The rest is the sender's own. */
    unsigned setbacks;
    bool was_unanswered;
};

struct push_request *push_request_create(void);
void push_request_destroy(struct push_request *request);

/* A set of labels.h as a series has it. Equal sets give equal bytes. The result is the caller's. */
GBytes *push_encode_labels(GTree *labels);

/* Of a gzipped profile. */
size_t push_plain_size(const GString *profile);

/* Adds a series with one gzipped pprof profile. */
void push_request_add(struct push_request *request, GBytes *labels, const GString *profile, uint64_t samples);
