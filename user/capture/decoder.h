/* Turns the records of a capture back into events. The records are untrusted. */
#pragma once

#include "base/cleanup.h"
#include "events/event.h"

struct capture_decoder *capture_decoder_create(struct event_sink *sink);
void capture_decoder_destroy(struct capture_decoder *decoder);
DEFINE_AUTO(capture_decoder, capture_decoder_destroy)

/*
 * Writes the events of one size-prefixed record. A damaged record is STATUS_DATA_LOSS, one of a newer version
 * STATUS_UNIMPLEMENTED; any other failure is the sink's. After a Summary, a Start begins another stream.
 */
bool capture_decode(struct capture_decoder *decoder, const void *bytes, size_t size, GError **error);

/* Whether a stream has started and not ended. */
bool capture_decoder_is_in_stream(const struct capture_decoder *decoder);

/* Ends a stream that has no Summary with one that counts what was read, and names the trouble. */
bool capture_decoder_cut_short(struct capture_decoder *decoder, GError **error);
