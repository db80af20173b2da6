/*
 * Go's arguments by its calling convention, since its DWARF leaves out padding and repeats pieces. But the DWARF also
 * leaves out parameters, such as blank ones and the dictionary of generic code. It is right about where a value begins,
 * so that anchors the convention.
 */
#pragma once

#include "symbols/function.h"
#include "symbols/variable.h"

/* The items come with the locations that DWARF gives for the entry, whatever they are worth. */
void go_place_arguments(struct function *function, struct variable *items, size_t count, struct arena *arena);

struct variables go_results(struct function *function, struct arena *arena);
