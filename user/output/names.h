/* The words for the enumerations of events, which are the same in every format. */
#pragma once

#include "events/event.h"

const char *language_name(enum frame_language language);
const char *frame_kind_name(enum frame_kind kind);
const char *return_kind_name(enum return_kind kind);
const char *jit_action_name(enum jit_action action);
const char *jit_event_source_name(enum jit_source source);

enum {
    JIT_FLAG_WORDS = 3
};

/* callable or data; strong, weak or common; exported or hidden. */
void jit_flag_words(unsigned flags, const char *words[JIT_FLAG_WORDS]);

/* What the weights of a profile count, such as "samples". */
const char *profile_unit_name(const struct start_event *start);

/* What perf's tools are to call the event that was sampled. */
const char *profile_event_name(enum profile_kind profile);
