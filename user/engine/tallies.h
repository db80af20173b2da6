/* What a run delivered, and what it dropped, cut or could not read. */
#pragma once

#include "engine/internal.h"

struct tallies *tallies_create(void);
void tallies_destroy(struct tallies *tallies);

/* Starts all figures again from zero. */
void tallies_reset(struct engine *engine);

/* `what` is a literal that follows a number: "files that could not be read". */
void tally_trouble(struct engine *engine, const char *what, uint64_t count);

/* A stack, with the reason why it is incomplete, a literal too; NULL if it is whole. */
void tally_stack(struct engine *engine, const char *reason);

void tally_events(struct engine *engine, uint64_t count);

/* An event was dropped, since too many wait for the output's reader. */
void tally_unread_event(struct engine *engine);

void tally_missed_stop(struct engine *engine, const GError *why);

/* Whether a record may have failed to come: BPF could not deliver it, or the probes were lifted. */
bool tallies_have_gaps(const struct engine *engine);
