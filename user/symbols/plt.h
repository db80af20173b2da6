/* The stubs through which a binary calls into others. They have no symbols. */
#pragma once

#include "symbols/binary.h"

/* The linker's name of the function that the stub at this address leads to, or NULL. */
const char *plt_target_at(struct binary *binary, uint64_t address);

/* The stub that leads to the imported function of that name. */
bool plt_find_stub(struct binary *binary, const char *name, uint64_t *address);
