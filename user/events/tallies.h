/* What a run delivered, and what it dropped, cut or could not read. */
#pragma once

#include "events/event.h"

struct tallies *tallies_create(void);
void tallies_destroy(struct tallies *tallies);

/* Starts all figures again from zero. */
void tallies_reset(struct tallies *tallies);

/* `what` is a literal that follows a number: "files that could not be read". */
void tally_trouble(struct tallies *tallies, const char *what, uint64_t count);

/* A stack, with the reason why it is incomplete, a literal too; NULL if it is whole. */
void tally_stack(struct tallies *tallies, const char *reason);

void tally_weight(struct tallies *tallies, const struct event *event);
void tally_events(struct tallies *tallies, uint64_t count);
void tally_lost(struct tallies *tallies, uint64_t count);

/* The tallies' own, valid until the next of these calls. */
const struct summary_event *tallies_summary(struct tallies *tallies);
