/*
 * The frames that nearly all stacks from one entry point begin with, such as the start of an interpreter. A flame
 * graph draws them as one row, on which the few stacks that leave them early stand too. page/trunk.js has this rule.
 */
#pragma once

#include "output/call_tree.h"

struct trunk {
    unsigned length; /* of the part that is folded; 0 if none is */
    uint64_t weight; /* of its first frame */
    const struct call_label *first, *last;
};

/* `entry` is the outermost frame of its stacks. */
struct trunk trunk_find(const struct call_tree *tree, const struct call_node *entry);

/* Whether a frame of this weight, with so many frames between it and the root of its stack, is folded. */
bool trunk_holds(const struct trunk *trunk, unsigned depth, uint64_t weight);
