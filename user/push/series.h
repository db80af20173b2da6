/* Sorts the samples of each interval into series by their labels, and makes pprof profiles and requests of them. */
#pragma once

#include "events/event.h"
#include "push/request.h"

/* Takes the request over. */
typedef void request_taker(void *user, struct push_request *request);

/* A sink for the streams of intervals.h. `given_labels` and `user` are borrowed for its life. */
struct event_sink *series_sink_create(const GTree *given_labels, request_taker *take, void *user);
