/* The stubs through which a binary calls into others. They have no symbols. */
#pragma once

#include "symbols/binary.h"

/* The linker's name of the function that the stub at this address leads to, or NULL. */
const char *plt_target_at(struct binary *binary, uint64_t address);
