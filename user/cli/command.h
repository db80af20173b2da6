/* A subcommand, and the parsing of its command line. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct command {
    const char *name;
    const char *arguments; /* for the usage line: "PROBE... TARGET" */
    const char *summary;
    const char *details; /* what --help prints after the options, with examples */
    /* Returns the exit status. If it sets the error, main() prints that and exits with 1, or 2 for STATUS_USAGE. */
    int (*run)(int argc, char **argv, GError **error);
};

/* Turns an option's argument into `destination`. The error says what was expected. */
typedef bool option_parser(const char *text, void *destination, GError **error);

struct option_spec {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* its name in --help; NULL if it takes none, and "[=NAME]" if it may be left out */
    option_parser *parse;
    void *destination;
    const char *help;
};

option_parser option_flag;    /* bool */
option_parser option_string;  /* const char * */
option_parser option_strings; /* GPtrArray *, made on first use; the option may repeat */
option_parser option_count;   /* unsigned, above 0 */
option_parser option_ids;     /* GArray * of pid_t, made on first use: "12,34"; the option may repeat */
option_parser option_seconds; /* uint64_t nanoseconds, above 0: "1.5" */
option_parser option_size;    /* size_t: "64K", "8M" */

// clang-format off
#define ALL_FRAMES_OPTION(flag) {"all-frames", 0, NULL, option_flag, &(flag), "also an interpreter's own frames between managed ones"}
// clang-format on

/* What is left of a command line. Both point into argv. */
struct operands {
    char **words;
    int count;
    char **command; /* what follows "--", ending in NULL; or NULL */
};

/* `options` ends with an empty one. --help prints and exits. Failures are STATUS_USAGE. */
bool command_parse(const struct command *command, const struct option_spec *options, int argc, char **argv,
                   struct operands *operands, GError **error);
