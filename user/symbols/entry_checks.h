/*
 * What a compiler says of a parameter is not always what the function receives. These check it against the code, for
 * the ways in which LLVM is known to be wrong.
 */
#pragma once

#include "symbols/function.h"
#include "symbols/location.h"
#include "symbols/variable.h"

/* Where the pointer to a parameter comes on the stack, LLVM may give its slot as the parameter's own place. */
bool parameter_has_lost_its_pointer(const struct location_site *site, Dwarf_Die *die, const struct type *type,
                                    struct arena *arena);

/* LLVM drops empty ranges, so what is constant or computed at an entry may be what the first statement has made. */
bool parameter_may_be_later_value(const struct variable *variable);

/* Whether a location needs what the prologue has yet to do: fill the function's own frame, or load a register. */
bool parameter_awaits_prologue(const struct function *function, const struct location *location, bool is_list);

/* A caller need not fill in a struct on the stack that the function never reads. `location` may be NULL. */
bool parameter_is_unread(const struct function *function, const struct location *location);
