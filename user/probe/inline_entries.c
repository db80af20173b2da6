#include "probe/inline_entries.h"

enum {
    MAX_WAYS_IN = 64,
    STRAY_INSTRUCTIONS = 2, /* as many as a compiler moves or spills here and there */
};

struct way_in {
    uint64_t address;
    unsigned weight;    /* the copy's instructions that come after it, with no other way in between */
    uint64_t connected; /* a bit for each way in that is on one path with it */
    bool is_orphan;
};

/* What lies on the paths to an instruction. */
struct history {
    uint64_t passed, latest; /* a bit for each way in */
    bool may_be_outside;     /* one of them has nothing of the copy */
};

struct survey {
    struct way_in ways[MAX_WAYS_IN];
    unsigned count;
    uint64_t of_lowest;
    bool has_table;
};

static void add_way(struct survey *survey, const struct flow_node *node, struct history *history)
{
    uint64_t bit = UINT64_C(1) << survey->count;
    for (unsigned i = 0; i < survey->count; i++)
        survey->ways[i].connected |= history->passed >> i & 1 ? bit : 0;
    survey->ways[survey->count++] = (struct way_in){node->address, 0, history->passed | bit, node->is_orphan};
    *history = (struct history){history->passed | bit, bit, false};
}

static bool take_survey(const struct flow *flow, const GArray *ranges, uint64_t lowest, struct survey *survey)
{
    g_autofree struct history *histories = g_new0(struct history, flow->count);
    for (size_t i = 0; i < flow->count; i++) {
        const struct flow_node *node = &flow->nodes[i];
        struct history *history = &histories[i];
        history->may_be_outside |= !history->passed;
        if (spans_hold(ranges, node->address)) {
            if (history->may_be_outside && survey->count == MAX_WAYS_IN)
                return false;
            if (history->may_be_outside)
                add_way(survey, node, history);
            survey->ways[__builtin_ctzll(history->latest)].weight += __builtin_popcountll(history->latest) == 1;
            survey->of_lowest = node->address == lowest ? history->latest : survey->of_lowest;
            survey->has_table |= node->jumps_by_table;
        }
        for (size_t k = 0; k < G_N_ELEMENTS(node->next); k++) {
            if (node->next[k] <= (int32_t)i)
                continue;
            struct history *later = &histories[node->next[k]];
            *later = (struct history){later->passed | history->passed, later->latest | history->latest,
                                      later->may_be_outside || history->may_be_outside};
        }
    }
    return survey->of_lowest;
}

/* Of those that are not excluded, the heaviest that is no stray; or NULL. */
static const struct way_in *heaviest(const struct survey *survey, uint64_t excluded)
{
    const struct way_in *best = NULL;
    for (const struct way_in *way = survey->ways; way < survey->ways + survey->count; way++) {
        if (!(excluded >> (way - survey->ways) & 1) && !way->is_orphan &&
            way->weight > (best ? best->weight : STRAY_INSTRUCTIONS))
            best = way;
    }
    return best;
}

GArray *inline_entries_find(const struct flow *flow, const GArray *ranges, uint64_t lowest)
{
    GArray *entries = g_array_new(false, false, sizeof(uint64_t));
    struct survey survey = {0};
    if (!take_survey(flow, ranges, lowest, &survey))
        return g_array_append_val(entries, lowest);
    const struct way_in *way = &survey.ways[__builtin_ctzll(survey.of_lowest)];
    if (way->weight <= STRAY_INSTRUCTIONS)
        way = heaviest(&survey, ~way->connected) ?: way;
    /* Where a table leads cannot be seen, so what seems another way in may be part of this one. */
    for (uint64_t excluded = survey.has_table ? UINT64_MAX : 0; way; way = heaviest(&survey, excluded)) {
        g_array_append_val(entries, way->address);
        excluded |= way->connected;
    }
    return entries;
}

GArray *inline_entries_before_loop(const struct flow *flow, const GArray *ranges, uint64_t entry)
{
    g_autoptr(GArray) ways = g_array_new(false, false, sizeof(uint64_t));
    bool loops = false;
    for (const struct flow_node *node = flow->nodes; node < flow->nodes + flow->count; node++) {
        for (size_t k = 0; k < G_N_ELEMENTS(node->next); k++) {
            if (node->next[k] < 0 || flow->nodes[node->next[k]].address != entry)
                continue;
            if (flow->nodes + node->next[k] <= node && spans_hold(ranges, node->address))
                loops = true;
            else if (node->next[!k] < 0)
                g_array_append_val(ways, node->address);
            else
                return NULL;
        }
    }
    return loops && ways->len ? g_steal_pointer(&ways) : NULL;
}
