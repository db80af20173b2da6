/* The options of `trace` that say what to print, and what to add up by which key. */
#pragma once

#include "cli/probe_options.h"

struct question_options {
    struct question question;
    bool count, histogram, sum;
};

void question_options_deinit(struct question_options *options);

option_parser option_expressions;                         /* one of the question's arrays */
option_parser option_sum, option_histogram, option_match; /* struct question_options */
option_parser option_raw;                                 /* it has no destination, and holds for the whole run */

// clang-format off
#define RAW_OPTION {"raw", 0, NULL, option_raw, NULL, "show standard types by their members, not their contents"}
// clang-format on

/* Refuses options that exclude each other, and makes the request's action and question. */
bool question_options_apply(struct question_options *options, struct probe_options *probes, GError **error);
