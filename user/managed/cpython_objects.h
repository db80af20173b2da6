/* Finding a function's code among a CPython's objects, and showing its arguments. */
#pragma once

#include "managed/cpython.h"
#include "symbols/contents.h"
#include "symbols/variable.h"

/* One process's interpreter. The types are addresses in it. */
struct python_heap {
    struct python_layout layout;
    uint64_t type_type, module_type, dict_type, long_type, bool_type, float_type, string_type, none;
    const struct memory *memory;
};

/*
 * These append the addresses (uint64_t) of the code of "module.Class.method", of which there can be several: a property
 * has two. The first looks among what the process has defined; STATUS_NOT_FOUND says that it may yet come.
 */
bool python_find_function(const struct python_heap *heap, const char *name, GArray *codes, GError **error);

/* The second looks in a module's code, which is about to run in those globals. */
void python_find_in_script(const struct python_heap *heap, const char *name, uint64_t code, uint64_t globals,
                           GArray *codes);

/* The byte that the evaluator reads once for each call. Fails for code that has none. */
bool python_find_first_operand(const struct python_heap *heap, uint64_t code, uint64_t *address, GError **error);

/* Its named parameters, in the frame that is an event's PYTHON_FRAME. They need nothing but the arena. */
struct variables python_parameters(const struct python_heap *heap, uint64_t code, struct arena *arena);

/* The type of a pointer to any object. */
const struct type *python_object_type(const struct python_heap *heap, struct arena *arena);
