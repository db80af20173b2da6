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

bool reentries_find_within(struct binary *binary, struct span function, uint64_t place, GArray *reentries,
                           struct arena *arena)
{
    g_autoptr(GArray) family = g_array_new(false, false, sizeof(struct span));
    g_array_append_val(family, function);
    struct sweep sweep;
    struct instruction_outline exit;
    /* Its cold parts jump back into it. */
    for (sweep_init(&sweep, binary, function); sweep_next(&sweep, &exit) && family->len < MAX_FAMILY;) {
        struct span part;
        if (exit.is_direct && exit.flow != FLOW_CALL && !span_holds(function, exit.target) &&
            code_span_at(binary, exit.target, &part) && !spans_hold(family, part.start))
            g_array_append_val(family, part);
    }
    return reentries_find(binary, &(struct entry){.body = function, .family = family}, place, reentries, arena) &&
           !(reentries->len && branches_may_use_table(binary, function));
}
