#include "probe/flow.h"

#include <stdlib.h>

static int compare_address(const void *address, const void *node)
{
    uint64_t a = *(const uint64_t *)address, b = ((const struct instruction_outline *)node)->address;
    return (a > b) - (a < b);
}

/* In the order of their addresses, with all their edges. */
static struct flow_node *link_nodes(const GArray *instructions)
{
    const struct instruction_outline *all = (const void *)instructions->data;
    struct flow_node *nodes = g_new(struct flow_node, instructions->len);
    for (size_t i = 0; i < instructions->len; i++)
        nodes[i] = (struct flow_node){all[i].address, {-1, -1}, true, all[i].flow == FLOW_JUMP && !all[i].is_direct};
    for (size_t i = 0; i < instructions->len; i++) {
        enum instruction_flow flow = all[i].flow;
        bool is_padding = all[i].is_nop && nodes[i].is_orphan && i;
        if (flow != FLOW_JUMP && flow != FLOW_RETURN && flow != FLOW_TRAP && !is_padding && i + 1 < instructions->len)
            nodes[nodes[i].next[0] = (int32_t)i + 1].is_orphan = false;
        const struct instruction_outline *target =
            (flow == FLOW_JUMP || flow == FLOW_BRANCH) && all[i].is_direct
                ? bsearch(&all[i].target, all, instructions->len, sizeof *all, compare_address)
                : NULL;
        if (target)
            nodes[nodes[i].next[1] = (int32_t)(target - all)].is_orphan = false;
    }
    return nodes;
}

enum {
    UNSEEN = -2,
    ON_PATH = -1,
};

/* Gives each node its place, from the last to the first, once all that it leads to have theirs. */
static void place_from(const struct flow_node *nodes, int32_t root, int32_t *places, int32_t *left, GArray *path)
{
    places[root] = ON_PATH;
    for (g_array_append_val(path, root); path->len;) {
        int32_t at = g_array_index(path, int32_t, path->len - 1), unseen = -1;
        for (size_t i = 0; i < G_N_ELEMENTS(nodes->next); i++)
            unseen = nodes[at].next[i] >= 0 && places[nodes[at].next[i]] == UNSEEN ? nodes[at].next[i] : unseen;
        if (unseen >= 0) {
            places[unseen] = ON_PATH;
            g_array_append_val(path, unseen);
        } else {
            places[at] = --*left;
            g_array_set_size(path, path->len - 1);
        }
    }
}

struct flow *flow_create(struct binary *binary, struct span function)
{
    g_autoptr(GArray) instructions = g_array_new(false, false, sizeof(struct instruction_outline));
    struct sweep sweep;
    sweep_init(&sweep, binary, function);
    for (struct instruction_outline one; sweep_next(&sweep, &one);)
        g_array_append_val(instructions, one);
    int32_t count = (int32_t)instructions->len, left = count;
    g_autofree struct flow_node *nodes = link_nodes(instructions);
    g_autofree int32_t *places = g_new(int32_t, count);
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(int32_t));
    for (int32_t i = 0; i < count; i++)
        places[i] = UNSEEN;
    for (int32_t i = 0; i < count; i++) {
        if (places[i] == UNSEEN)
            place_from(nodes, i, places, &left, path);
    }
    struct flow *flow = g_new(struct flow, 1);
    *flow = (struct flow){function, g_new(struct flow_node, count), count};
    for (int32_t i = 0; i < count; i++) {
        struct flow_node *node = &flow->nodes[places[i]];
        *node = nodes[i];
        for (size_t k = 0; k < G_N_ELEMENTS(node->next); k++)
            node->next[k] = node->next[k] >= 0 ? places[node->next[k]] : -1;
    }
    return flow;
}

void flow_destroy(struct flow *flow)
{
    g_free(flow->nodes);
    g_free(flow);
}
