#include "output/trunk.h"

#define SHARED_BY 0.9

enum {
    KEPT_FRAMES = 2, /* the end of the trunk says where the work begins, so it stays in view */
    SHORTEST_FOLD = 3,
};

static bool is_shared(const struct trunk *trunk, uint64_t weight)
{
    return weight >= trunk->weight * SHARED_BY;
}

static const struct call_node *shared_child(const struct trunk *trunk, const struct call_node *node)
{
    const struct call_node *child = node->first_child;
    while (child && !is_shared(trunk, child->total[SIDE_NEW]))
        child = child->next_sibling;
    return child;
}

struct trunk trunk_find(const struct call_tree *tree, const struct call_node *entry)
{
    struct trunk trunk = {.weight = entry->total[SIDE_NEW]};
    g_autoptr(GPtrArray) labels = g_ptr_array_new();
    for (const struct call_node *node = entry; node; node = shared_child(&trunk, node)) {
        for (size_t i = 0; i <= node->lead_length; i++)
            g_ptr_array_add(labels, (void *)call_tree_label_at(tree, node, i));
    }
    /* An incomplete stack must be seen to be one, and the function that entered the kernel is no boilerplate. */
    unsigned length = 0;
    for (; length < labels->len; length++) {
        enum frame_kind kind = ((const struct call_label *)labels->pdata[length])->kind;
        if (kind == FRAME_KERNEL || kind == FRAME_TRUNCATED)
            break;
    }
    if (length >= SHORTEST_FOLD + KEPT_FRAMES) {
        trunk.length = length - KEPT_FRAMES;
        trunk.first = labels->pdata[0];
        trunk.last = labels->pdata[trunk.length - 1];
    }
    return trunk;
}

bool trunk_holds(const struct trunk *trunk, unsigned depth, uint64_t weight)
{
    return depth < trunk->length && is_shared(trunk, weight);
}
