/* Reading CPython 3.9 to 3.15. All of its memory is untrusted, and may change during a read. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "bpf/trail.h"
#include "symbols/binary.h"

struct python_layout {
    struct python_recipe recipe; /* its two addresses are the file's, until the user adds the bias */
    bool is_free_threaded;
    uint16_t compact_text, state_shift; /* of strings */
    uint16_t interpreter_modules, frame_globals, frame_locals, tuple_items;
    uint16_t code_flags, code_constants, code_argument_count, code_local_names;
};

/* NULL for a file that has no CPython in it; and with the error set, for a version that snag does not read. */
const struct python_layout *python_layout_of(struct binary *binary, GError **error);

/* Whether an address of that file is in the evaluator, or in a part of it that the compiler has moved away. */
bool python_is_in_evaluator(struct binary *binary, uint64_t address);

/* A new UTF-8 string, cut at 1,024 characters; NULL if the object is no string. */
char *python_read_string(const struct python_layout *layout, const struct memory *memory, uint64_t string);

/* The same for as much of it as can be read. */
char *python_read_start(const struct python_layout *layout, const struct memory *memory, uint64_t string);

struct python_code {
    char *name, *file;
    uint32_t first_line;
    GBytes *lines; /* the table, or as much of it as could be read */
};

struct python_code *python_code_read(const struct python_layout *layout, const struct memory *memory, uint64_t address);
void python_code_destroy(struct python_code *code);
DEFINE_AUTO(python_code, python_code_destroy)

/* `position` counts bytes. An instruction without a line has the function's first; 0 if the table ends too soon. */
uint32_t python_code_line(const struct python_code *code, unsigned minor_version, int64_t position);
