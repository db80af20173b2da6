/* Calls and returns: pairs them by frame, and finds the calls that will never return. */
#pragma once

#include "engine/internal.h"

struct calls *calls_create(void);
void calls_destroy(struct calls *calls);

void calls_handle(struct engine *engine, struct context *context, const struct record *record);

/* If it has ended, its open calls are reported as unwound. Otherwise they are counted as unfinished. */
void calls_end_context(struct engine *engine, struct context *context, bool has_ended);
