/* The kernel's numbers that are shown by their names. */
#pragma once

#include "symbols/type.h"
#include "symbols/variable.h"

const struct type *type_of_signals(void);

/* What a signal's event has, in the order of enum signal_argument. */
struct variables variables_of_signal(struct arena *arena);

/* The error of a system call that has just ended, or 0. */
struct variable variable_of_error(struct arena *arena);
