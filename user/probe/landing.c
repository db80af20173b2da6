#include "probe/landing.h"

#include "arch/branches.h"
#include "probe/placement.h"
#include "probe/reentries.h"

static void add_site(GArray *sites, const struct landing_request *request, const struct instruction *instruction,
                     struct site site)
{
    site.address = site.origin = instruction->address;
    site.return_distance = (int32_t)(request->return_address - instruction->address);
    site.flags = SITE_COUNTS_WASTE;
    site.is_call = instruction->flow == FLOW_CALL;
    site.emulation = instruction->emulation;
    g_array_append_val(sites, site);
}

/* An indirect call is single-stepped, so the last cheap instruction on the straight way to it is the better place. */
static bool find_before_call(struct binary *binary, struct span function, const struct landing_request *request,
                             struct placement *place)
{
    struct sweep sweep;
    struct instruction at = {0};
    *place = (struct placement){0};
    sweep_init(&sweep, binary, (struct span){function.start, request->return_address});
    while (sweep.next < request->return_address && sweep_next_decoded(&sweep, &at)) {
        if (sweep.next == request->return_address)
            break;
        if (at.flow != FLOW_NEXT || at.loses_stack_pointer)
            *place = (struct placement){0};
        else if (instruction_is_cheap(&at, request->has_emulation))
            *place = (struct placement){at, .stack_change = at.stack_change};
        else
            place->stack_change += at.stack_change;
    }
    if (sweep.next != request->return_address || at.flow != FLOW_CALL)
        return false;
    bool takes_probe = !at.refusal && request->call_sites == CALL_SITES_ALLOWED;
    if (!place->instruction.length || (takes_probe && at.is_emulated) ||
        branches_may_enter(binary, (struct span){place->instruction.address + 1, at.address + 1})) {
        *place = (struct placement){.instruction = at};
        return !at.refusal && request->call_sites != CALL_SITES_FORBIDDEN;
    }
    return true;
}

static bool find_after_call(struct binary *binary, struct span function, const struct landing_request *request,
                            struct placement *place)
{
    struct placement_request wanted = {function, request->return_address,
                                       request->stays ? REACH_ALLOWED : REACH_EMULATED,
                                       .call_sites = request->call_sites, .has_emulation = request->has_emulation};
    if (request->needs_results)
        wanted.inputs = (struct program_inputs){REGISTER_BIT(REGISTER_RESULT) | REGISTER_BIT(REGISTER_SECOND_RESULT),
                                                .reads_memory = true};
    if (!span_holds(function, request->return_address) || placement_find(binary, &wanted, place))
        return false;
    /* BPF checks the return address, which no signal's frame overwrites for as long as it is in the red zone. */
    wanted.keeps_stack_pointer = place->stack_change + CALL_FRAME_DISTANCE > STACK_RED_ZONE;
    return !wanted.keeps_stack_pointer || !placement_find(binary, &wanted, place);
}

bool landing_find(struct binary *binary, const struct landing_request *request, GArray *sites, struct arena *arena)
{
    struct span function;
    struct placement before, after;
    struct instruction checked;
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(struct reentry));
    if (binary_is_go(binary) || !code_span_at(binary, request->return_address - 1, &function) ||
        !find_before_call(binary, function, request, &before) ||
        !code_decode(binary, before.instruction.address, &checked) || checked.refusal ||
        !find_after_call(binary, function, request, &after) ||
        !reentries_find_within(binary, function, request->return_address, jumps, arena))
        return false;
    add_site(sites, request, &after.instruction,
             (struct site){.role = SITE_LANDING, .frame_distance = -after.stack_change});
    add_site(sites, request, &before.instruction,
             (struct site){.role = SITE_CANCEL, .frame_distance = before.stack_change});
    for (size_t i = 0; i < jumps->len; i++) {
        const struct reentry *jump = &g_array_index(jumps, struct reentry, i);
        add_site(sites, request, &jump->instruction, (struct site){.role = SITE_CANCEL, .guard = jump->guard});
    }
    return true;
}
