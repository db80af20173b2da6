/*
 * Where each function's returns are probed, by what that is seen to cost. All begin at their exits. A busy one learns
 * its callers, and its `ret`s lose their probes once all of those have landings. It goes back for good if a caller can
 * have none, or if other paths make the landings cost more than they save.
 */
#pragma once

#include "attach/landings.h"

struct return_watches *return_watches_create(const struct landings_setup *setup);
void return_watches_destroy(struct return_watches *watches);

/* Answers a REQUEST_LANDING. */
void return_watches_serve(struct return_watches *watches, struct context *context, const struct request *request);

/* Call it several times a second, with all the struct probe that have uprobes. */
void return_watches_review(struct return_watches *watches, const GPtrArray *probes);
