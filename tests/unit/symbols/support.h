/* Each test compiles its inputs in a folder of its own, where $FIXTURES names tests/fixtures/symbols. */
#pragma once

#include <criterion/criterion.h>

#include "symbols/source.h"
#include "symbols/symbol_table.h"
#include "tests/unit/folder.h"

/* Sets $FIXTURES, and then does enter_temporary_folder(). */
void enter_folder(void);

/* Runs a command that must succeed, and gives its output, which lasts until the test ends. */
const char *shell(const char *format, ...) G_GNUC_PRINTF(1, 2);

struct binary *open_binary(const char *path);

/* A symbol's address, as nm has it. */
uint64_t nm_address(const char *path, const char *name);

/* The number of a fixture's line that contains this text. */
uint32_t marked_line(const char *fixture, const char *mark);

const char *name_at(struct binary *binary, uint64_t address);

/* The functions at the first address in `function` that has `depth` frames, innermost first: "a < b < c". */
const char *frames_of_depth(struct binary *binary, const char *function, size_t depth);

const struct symbol *symbol_named(struct binary *binary, const char *bare_name);
size_t count_inlined(struct binary *binary, const char *pattern);
