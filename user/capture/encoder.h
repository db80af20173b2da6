/* Turns events into the records of a capture. Samples and a busy trace's calls are held back, to share a record. */
#pragma once

#include "events/event.h"

struct capture_encoder *capture_encoder_create(void);
void capture_encoder_destroy(struct capture_encoder *encoder);

/* Appends the records, if any, that the event completes. */
void capture_encode(struct capture_encoder *encoder, const struct event *event, GString *out);

/* Appends the calls that wait, and the samples that have waited long enough by `time_ns`. */
void capture_encode_overdue(struct capture_encoder *encoder, uint64_t time_ns, GString *out);
