/* The pieces of snag's JSON. Whatever bytes go in, valid UTF-8 without control characters comes out. */
#pragma once

#include "events/event.h"
#include "output/append.h"

/* With its quotes; NULL gives null. A byte that is not UTF-8 becomes U+FFFD. */
void json_append_string(GString *out, const char *string);

/* NULL gives null. */
void json_append_value(GString *out, const struct value *value);

/* An object of named values, such as a call's arguments. */
void json_append_members(GString *out, const struct value *members, size_t count);

void json_append_elements(GString *out, const struct value *elements, size_t count);

/* The field `cut`, if any of these values or results is. A mark inside a string would pass for part of it. */
void json_append_cut_names(GString *out, const struct value *values, size_t count, const struct value *results,
                           size_t result_count);

/* An array of frames, innermost first. */
void json_append_stack(GString *out, const struct stack *stack);

/* {"event":"KIND" begins a line, the fields follow, and json_end_event() ends it. Kinds and keys are plain ASCII. */
static inline void json_begin_event(GString *out, const char *kind)
{
    append(out, "{\"event\":\"");
    append(out, kind);
    append(out, "\"");
}

static inline void json_end_event(GString *out)
{
    append(out, "}\n");
}

/* ,"KEY": for any field but an object's first. Returns `out`, to which the value goes next. */
static inline GString *json_key(GString *out, const char *key)
{
    append(out, ",\"");
    append(out, key);
    append(out, "\":");
    return out;
}

/* As a string: "0x...". */
void json_append_address(GString *out, uint64_t address);

/* The fields pid, tid and comm. */
void json_append_thread(GString *out, const struct event_thread *thread);
