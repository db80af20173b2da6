/* The pieces of snag's output for people. Whatever a target named or stored comes out as printable text. */
#pragma once

#include "base/text.h"
#include "events/event.h"
#include "output/append.h"

enum text_style {
    STYLE_PLAIN,
    STYLE_FAINT,
    STYLE_BOLD,
    STYLE_FUNCTION,
    STYLE_KERNEL,
    STYLE_JIT,
    STYLE_WORSE,
    STYLE_BETTER,
};

/* What follows has this style, until the next call. Does nothing without `colour`. */
void text_set_style(GString *out, enum text_style style, bool colour);

void text_append_function(GString *out, const char *name, enum frame_kind kind, bool colour);

/* As C would write it: 12, 0x7f00, "a\n", {x = 1, y = 2}. What was cut ends in "...", and ? could not be read. */
void text_append_value(GString *out, const struct value *value);

/* (a=1, b="x") */
void text_append_arguments(GString *out, const struct value *arguments, size_t count);

/* parse at parser.c:12 (server 0x401136), without a newline. */
void text_append_frame(GString *out, const struct frame *frame, bool colour);

/* A line for each frame, numbered from #0 for the innermost. For `folds`, see stack_folds_away(). */
void text_append_stack(GString *out, const struct stack *stack, unsigned indent, bool folds, bool colour);

/* Three significant digits: 850 ns, 1.20 ms. */
void text_append_duration(GString *out, uint64_t ns);

/* Both align what was appended since `start`, which is taken to be ASCII. */
void text_pad_right(GString *out, size_t start, size_t width);
void text_pad_left(GString *out, size_t start, size_t width);
