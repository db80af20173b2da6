/* A probe stops its thread only after the instruction, so it saves the memory that the instruction overwrites. */
#pragma once

#include "arch/instruction.h"
#include "base/arena.h"
#include "expr/program.h"

/* A fetch program with one copy, or an empty one. */
struct program overwritten_fetch(const struct instruction *instruction, struct arena *arena);
