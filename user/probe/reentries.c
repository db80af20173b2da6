#include "probe/reentries.h"

#include "arch/branches.h"
#include "arch/guard.h"
#include "probe/handovers.h"

enum {
    MAX_FAMILY = 48, /* beyond this they are namesakes, such as the static functions of many files */
};

static bool add_reentry(struct binary *binary, struct handover from, GArray *reentries, struct arena *arena)
{
    struct reentry reentry;
    const struct instruction *jump = &reentry.instruction;
    if (!code_decode(binary, from.address, &reentry.instruction) || jump->refusal ||
        (jump->flow == FLOW_BRANCH && jump->branch_test < 0))
        return false;
    /* Another module may have taken the name over, and then the mark would wait for some later call. */
    const GArray *own = code_segments(binary);
    reentry.guard = from.slot ? guard_stays(jump, from.slot, (const struct span *)own->data, own->len, arena)
                              : guard_taken(jump, true, arena);
    g_array_append_val(reentries, reentry);
    return true;
}

bool reentries_find(struct binary *binary, const struct entry *entry, uint64_t start, GArray *reentries,
                    struct arena *arena)
{
    const GArray *handovers = entry->handovers;
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(uint64_t));
    bool has_family = entry->family->len <= MAX_FAMILY;
    for (unsigned i = 0; i < (has_family ? entry->family->len : 1); i++)
        branches_find(binary, has_family ? g_array_index(entry->family, struct span, i) : entry->body, start, jumps);
    for (unsigned i = 0; i < jumps->len; i++) {
        if (!add_reentry(binary, (struct handover){.address = g_array_index(jumps, uint64_t, i)}, reentries, arena))
            return false;
    }
    for (unsigned i = 0; handovers && i < handovers->len; i++) {
        if (!add_reentry(binary, g_array_index(handovers, struct handover, i), reentries, arena))
            return false;
    }
    return true;
}
