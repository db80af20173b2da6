/* The labels that tell one series of profiles from another. */
#pragma once

#include "events/event.h"

/* A new, empty set: a sorted tree from names to values, which owns both. */
GTree *labels_create(void);

/* Adds a user's NAME=VALUE, if a store would take it. Otherwise a usage error. */
bool labels_add_given(GTree *labels, const char *text, GError **error);

/* A new set for the samples of a process. Those in `given` replace snag's own of the same name. */
GTree *labels_of_process(const GTree *given, enum profile_kind profile, const char *process_name, const char *cgroup);
