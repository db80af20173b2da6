#include "probe/landing.h"

#include "arch/branches.h"
#include "probe/placement.h"
#include "probe/reentries.h"

enum {
    MAX_APPROACH = 24, /* instructions */
};

struct search {
    struct binary *binary;
    struct span function; /* the caller */
    const struct landing_request *request;
    GArray *sites;
    struct arena *arena;
};

static void add_site(const struct search *search, const struct instruction *instruction, enum site_role role,
                     int32_t frame_distance)
{
    struct site site = {
        .role = role,
        .address = instruction->address,
        .origin = instruction->address,
        .frame_distance = frame_distance,
        .return_distance = (int32_t)(search->request->return_address - instruction->address),
        .is_call = instruction->flow == FLOW_CALL,
        .is_cheap = instruction_is_cheap(instruction, search->request->has_emulation),
        .emulation = search->request->has_emulation ? instruction->emulation : (union emulation){0},
    };
    g_array_append_val(search->sites, site);
}

/* No call is open in that frame while its caller runs, so a branch may cancel whether or not it is taken. */
static bool cancel_at_jumps_to(const struct search *search, uint64_t address, int32_t frame_distance)
{
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(struct reentry));
    if (!branches_may_enter(search->binary, (struct span){address, address + 1}))
        return true;
    if (!reentries_find_within(search->binary, search->function, address, jumps, search->arena))
        return false;
    for (size_t i = 0; i < jumps->len; i++)
        add_site(search, &g_array_index(jumps, struct reentry, i).instruction, SITE_CANCEL, frame_distance);
    return true;
}

/* Fills the instructions up to the return address, the last first. Returns how many, or 0 if none ends there. */
static size_t read_approach(const struct search *search, struct instruction approach[MAX_APPROACH])
{
    uint64_t addresses[MAX_APPROACH], end = search->request->return_address;
    size_t total = 0;
    struct sweep sweep;
    struct instruction_outline outline;
    sweep_init(&sweep, search->binary, (struct span){search->function.start, end});
    while (sweep.next < end && sweep_next(&sweep, &outline))
        addresses[total++ % MAX_APPROACH] = outline.address;
    size_t count = 0;
    while (sweep.next == end && count < MIN(total, MAX_APPROACH) &&
           code_decode(search->binary, addresses[(total - 1 - count) % MAX_APPROACH], &approach[count]))
        count++;
    return count;
}

/*
 * Puts a cancel on each way to the call, at the nearest cheap instruction. An earlier call cannot be passed, since
 * longjmp() comes back behind one. False if some way has none.
 */
static bool cancel_on_approach(const struct search *search, const struct instruction *approach, size_t count)
{
    int32_t frame_distance = 0;
    if (branches_may_use_table(search->binary, search->function))
        return false;
    for (size_t i = 1; i < count; i++) {
        const struct instruction *at = &approach[i];
        if (!cancel_at_jumps_to(search, approach[i - 1].address, frame_distance))
            return false;
        if (at->flow == FLOW_JUMP || at->flow == FLOW_RETURN)
            return true;
        if (at->flow == FLOW_CALL || at->loses_stack_pointer)
            return false;
        frame_distance += at->stack_change;
        if (!at->refusal && instruction_is_cheap(at, search->request->has_emulation)) {
            add_site(search, at, SITE_CANCEL, frame_distance);
            return true;
        }
    }
    return false;
}

/* A call that was unwound must not take the end of the next one from this place, which may be of another function. */
static bool cancel_before_call(const struct search *search)
{
    const struct landing_request *request = search->request;
    struct instruction approach[MAX_APPROACH], *call = approach;
    size_t count = read_approach(search, approach), sites_before = search->sites->len;
    if (!count || call->flow != FLOW_CALL)
        return false;
    /* The function's own entry replaces such a call. */
    if (call->is_direct && call->target == request->entry)
        return true;
    bool is_best = !call->refusal && call->is_emulated && request->call_sites == CALL_SITES_ALLOWED;
    if (!is_best && cancel_on_approach(search, approach, count))
        return true;
    g_array_set_size(search->sites, sites_before);
    add_site(search, call, SITE_CANCEL, 0);
    return !call->refusal && request->call_sites != CALL_SITES_FORBIDDEN;
}

static bool find_after_call(struct binary *binary, struct span function, const struct landing_request *request,
                            struct placement *place)
{
    struct placement_request wanted = {function,
                                       request->return_address,
                                       request->stays ? REACH_ALLOWED : REACH_EMULATED,
                                       .is_landing = true,
                                       .may_miss_crash = request->is_only_timed,
                                       .call_sites = request->call_sites,
                                       .has_emulation = request->has_emulation};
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
    struct search search = {binary, .request = request, sites, arena};
    struct placement after;
    if (binary_is_go(binary) || !code_span_at(binary, request->return_address - 1, &search.function) ||
        !find_after_call(binary, search.function, request, &after))
        return false;
    /* The caller's own end might be seen there first. */
    if (request->is_for_speed && after.instruction.flow == FLOW_RETURN)
        return false;
    add_site(&search, &after.instruction, SITE_LANDING, -after.stack_change);
    return cancel_before_call(&search) && cancel_at_jumps_to(&search, request->return_address, 0);
}
