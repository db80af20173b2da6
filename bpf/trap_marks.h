/*
 * How a copied trap is noticed. Compilers pad with the trap's own byte, so what can be recognised is an edge of the run
 * of such bytes that a trap lies in: the run's first or last byte, with the code beyond it. A mark is a hash of that.
 */
#pragma once

#include <linux/types.h>

enum {
    TRAP_EDGE_BYTES = 16,
};

/* Also the index of the run's own byte among the edge's bytes. */
enum trap_edge {
    TRAP_RUN_ENDS = 0,
    TRAP_RUN_BEGINS = TRAP_EDGE_BYTES - 1,
};

/* `words` are the edge's bytes. */
static inline __attribute__((always_inline, unused)) __u64 trap_mark(const __u64 words[2], enum trap_edge edge)
{
    __u64 mixed = (words[0] + edge) * 0x9e3779b97f4a7c15ULL;
    mixed = (mixed ^ mixed >> 32 ^ words[1]) * 0xd6e8feb86659fd93ULL;
    return mixed ^ mixed >> 32;
}
