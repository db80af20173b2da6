/* Bytecode that tells, before a jump runs, where it will go. Each program lives in the arena, or is static. */
#pragma once

#include "base/arena.h"
#include "expr/program.h"
#include "probe/code.h"

/* Holds if the jump is taken, or without `taken` if it is not. A conditional jump must be one that tests the flags. */
struct program guard_taken(const struct instruction *jump, bool taken, struct arena *arena);

/* Holds if an indirect jump lands in none of the spans. */
struct program guard_leaves(const struct instruction *jump, const struct span *spans, size_t count,
                            struct arena *arena);

/* Holds if a call or jump is taken, and the GOT slot through which it goes points into one of the spans. */
struct program guard_stays(const struct instruction *jump, uint64_t slot, const struct span *spans, size_t count,
                           struct arena *arena);

/* Always holds. A site that has a guard gets the full BPF program, and not the one that only counts. */
struct program guard_always(void);
