/* What the ids of a capture stand for, while it is read. Everything lives until the dictionary is destroyed. */
#pragma once

#include "capture.fbs.h"
#include "events/event.h"

struct dictionary *dictionary_create(void);
void dictionary_destroy(struct dictionary *dictionary);

void dictionary_define(struct dictionary *dictionary, const struct capture_definitions *definitions);

/* An id that was never defined reads as 0 does, which gives "" or NULL, and is remembered as a fault. */
const char *dictionary_string(struct dictionary *dictionary, uint32_t id);
const char *dictionary_optional_string(struct dictionary *dictionary, uint32_t id);
const struct stack *dictionary_stack(struct dictionary *dictionary, uint32_t id);
struct event_thread dictionary_thread(struct dictionary *dictionary, uint32_t id);

/* The first thing that was wrong with a definition or an id, or NULL. */
const char *dictionary_fault(const struct dictionary *dictionary);
