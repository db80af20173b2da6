#include "probe/planner.h"

#include <inttypes.h>
#include <string.h>

#include "arch/guard.h"
#include "probe/draft.h"
#include "probe/exits.h"
#include "probe/overwritten.h"
#include "probe/placement.h"
#include "probe/plan_notes.h"
#include "probe/reentries.h"
#include "symbols/function.h"

struct site_key {
    const struct plan_function *function;
    uint64_t origin;
    enum site_role role;
    bool is_uretprobe;
    unsigned index; /* in plan.sites; no part of the key */
};

static unsigned hash_site(const void *key)
{
    return (unsigned)((const struct site_key *)key)->origin * 31 + ((const struct site_key *)key)->function->index;
}

static gboolean same_site(const void *left, const void *right)
{
    const struct site_key *a = left, *b = right;
    return a->function == b->function && a->origin == b->origin && a->role == b->role &&
           a->is_uretprobe == b->is_uretprobe;
}

void planner_init(struct planner *planner, struct plan *plan, const struct expr *condition,
                  const struct plan_options *options, bool has_returns)
{
    bool has_end = options->span == SPAN_START || (has_returns && !options->stops && !options->span);
    *planner = (struct planner){
        .plan = plan,
        .condition = condition,
        .options = *options,
        .defers = condition && expr_awaits_end(condition, has_end),
        .functions = g_hash_table_new(g_str_hash, g_str_equal),
        .taken = g_hash_table_new(hash_site, same_site),
    };
    planner->options.returns = has_returns && !options->span &&
                               (options->returns || planner->defers || question_awaits_end(options->question, has_end));
}

void planner_deinit(struct planner *planner)
{
    g_hash_table_unref(planner->functions);
    g_hash_table_unref(planner->taken);
    g_clear_error(&planner->first_error);
}

bool planner_needs_variables(const struct planner *planner)
{
    const struct plan_options *options = &planner->options;
    return options->values || planner->condition || options->weight ||
           (options->question && !question_is_only_duration(options->question));
}

static struct plan_function *function_named(struct planner *planner, const char *name)
{
    struct plan *plan = planner->plan;
    struct plan_function *function = g_hash_table_lookup(planner->functions, name);
    if (!function) {
        function = arena_new(&plan->arena, struct plan_function, 1);
        *function = (struct plan_function){.name = arena_strdup(&plan->arena, name), .index = plan->functions->len};
        g_ptr_array_add(plan->functions, function);
        g_hash_table_insert(planner->functions, (char *)function->name, function);
    }
    return function;
}

static void add_site(struct planner *planner, const char *name, struct site site)
{
    struct plan *plan = planner->plan;
    struct plan_function *function = function_named(planner, name);
    struct site_key key = {function, site.origin, site.role, site.flags & SITE_AFTER_RETURN, plan->sites->len};
    const struct site_key *earlier = g_hash_table_lookup(planner->taken, &key);
    if (earlier) {
        g_array_index(plan->sites, struct site, earlier->index).flags &= site.flags | ~SITE_AFTER_FOLLOW;
        return;
    }
    site.function = function;
    if (plan->binary)
        binary_address_to_offset(plan->binary, site.address, &site.offset);
    /* The debugger expects the kernel's own ways. */
    if (!planner->options.has_emulation || planner->options.stops || planner->saves_overwritten)
        site.emulation.bits = 0;
    function->inlined_sites += site.is_inlined;
    g_array_append_val(plan->sites, site);
    g_hash_table_add(planner->taken, arena_copy(&plan->arena, &key, sizeof(key)));
}

static void note_misfit(struct planner *planner, const struct draft *draft, GError *error)
{
    if (error->code == STATUS_UNAVAILABLE && planner->plan->binary)
        plan_refuse(planner->plan, draft->name, draft->site.origin, "%.*s", (int)strcspn(error->message, "\n"),
                    error->message);
    else
        planner->misfits++;
    /* Keep the complaint of a point that has the names, since that is the one that was meant. */
    if (!planner->first_error ||
        (error->code == STATUS_UNAVAILABLE && planner->first_error->code != STATUS_UNAVAILABLE)) {
        g_clear_error(&planner->first_error);
        planner->first_error = g_error_copy(error);
    }
}

static bool compile(struct planner *planner, struct draft *draft)
{
    g_autoptr(GError) error = NULL;
    if (draft_compile(planner, draft, &error))
        return true;
    if (error->code == STATUS_UNAVAILABLE && draft->has_errors && draft->results.count &&
        !draft->results.items->location) {
        g_clear_error(&error);
        error_set(&error, STATUS_INVALID_ARGUMENT, "%s never returns, so it has no retval or errno", draft->name);
    }
    note_misfit(planner, draft, error);
    return false;
}

static bool find_place(struct planner *planner, const struct draft *draft, struct placement_request request,
                       struct placement *place)
{
    *place = (struct placement){.instruction.address = request.origin};
    if (planner->options.hardware)
        return true;
    request.inputs = draft_inputs(planner, draft);
    request.call_sites = planner->options.call_sites;
    request.has_emulation = planner->options.has_emulation && !planner->options.stops;
    request.keeps_vectors = planner->options.stops && draft->variables.count && draft->variables.items->type;
    const char *refusal = placement_find(planner->plan->binary, &request, place);
    if (refusal)
        plan_refuse(planner->plan, draft->name, request.origin,
                    "it starts with %s, where a uprobe is not safe, and the probe cannot move past that", refusal);
    else if (planner->options.stops && place->has_skipped_work)
        plan_notice(planner->plan, "%s may stop a few instructions in, so setting an argument there can come too late",
                    draft->name);
    return !refusal;
}

/* Moves the draft to its place, and makes its programs for that place. */
static bool settle(struct planner *planner, struct draft *draft, const struct placement *place)
{
    struct arena *arena = &planner->plan->arena;
    struct site *site = &draft->site;
    uint64_t distance = place->instruction.address - site->address;
    site->address = place->instruction.address;
    site->is_cheap = instruction_is_cheap(&place->instruction, planner->options.has_emulation);
    site->emulation = place->instruction.emulation;
    site->is_call = place->instruction.flow == FLOW_CALL;
    site->frame_distance = CALL_FRAME_DISTANCE - place->stack_change;
    draft->stack_change = place->stack_change;
    /* A debugger stops again at an instruction that is retried, and so does snag. */
    if ((place->instruction.may_fault || place->instruction.operand_may_fault || place->instruction.writes_memory) &&
        !planner->options.stops && !planner->saves_overwritten)
        site->flags |= SITE_MAY_FAULT;
    if (distance && planner_needs_variables(planner)) {
        draft->variables = variables_moved(draft->variables, distance, place->stack_change, arena);
        if (!compile(planner, draft))
            return false;
    }
    if (planner->options.values)
        draft_add_values(planner, draft);
    if (draft->answer.unavailable)
        plan_notice(planner->plan, "'%s' cannot be had at %s%s, so that key is ? there", draft->answer.unavailable,
                    site->is_inlined ? "some inlined copies of " : "", draft->name);
    /* A stopped thread is read live, but for this. */
    if (planner->options.stops || planner->saves_overwritten)
        site->fetch = overwritten_fetch(&place->instruction, arena);
    return true;
}

static void add_reentries(struct planner *planner, const struct draft *draft, const GArray *reentries);

static unsigned span_flags(const struct planner *planner, uint64_t address)
{
    if (!planner->options.span)
        return 0;
    unsigned flags = planner->plan->binary && function_is_go(planner->plan->binary, address) ? SITE_GO_STACK : 0;
    if (planner->options.span == SPAN_END)
        return flags | SITE_ENDS_SPAN;
    return flags | SITE_BEGINS_SPAN | SITE_TRACKS_CALL | (planner->defers ? SITE_DEFERS_CALL : 0);
}

/*
 * The probe of a nop that takes none goes on the next instruction, where nothing has changed. Jumps that lead there
 * leave a mark, as those back to an entry do. False if that cannot be done either.
 */
static bool pass_nop(struct planner *planner, struct draft *draft, struct placement_request *request, GArray *jumps)
{
    struct binary *binary = planner->plan->binary;
    struct instruction nop;
    if (planner->options.hardware || !code_decode(binary, request->origin, &nop) || !nop.is_nop || !nop.refusal ||
        !code_span_at(binary, request->origin, &request->function))
        return true;
    uint64_t next = nop.address + nop.length;
    if (!planner->options.no_placement && !planner->options.stops)
        request->reach = REACH_EMULATED;
    if (!span_holds(request->function, next) ||
        !reentries_find_within(binary, request->function, next, jumps, &planner->plan->arena))
        return false;
    if (!jumps->len)
        return true;
    request->origin = next;
    draft->site.flags |= SITE_MAY_REPEAT;
    draft->site.guard = guard_always();
    return true;
}

void planner_add_point(struct planner *planner, const struct point *point)
{
    struct binary *binary = planner->plan->binary;
    struct draft draft = {
        .name = point->name,
        .variables = point->variables,
        .site = {.role = SITE_ENTRY,
                 .flags = span_flags(planner, point->address),
                 .address = point->address,
                 .origin = point->address,
                 .semaphore_offset = point->semaphore_offset,
                 .is_inlined = point->is_inlined},
    };
    struct placement_request request = {.origin = point->address, .reach = REACH_ALLOWED};
    struct placement place;
    g_autoptr(GArray) jumps = g_array_new(false, false, sizeof(struct reentry));
    if (!point->is_trusted && !(code_span_at(binary, point->address, &request.function) &&
                                code_starts_instruction(binary, request.function, point->address)))
        plan_refuse(planner->plan, point->name, point->address, "no instruction is known to start there");
    else if (!planner->saves_overwritten && !pass_nop(planner, &draft, &request, jumps))
        plan_refuse(planner->plan, point->name, point->address,
                    "it is a long nop, where a uprobe is not safe, and other paths join just after it");
    else if (compile(planner, &draft) && find_place(planner, &draft, request, &place) &&
             settle(planner, &draft, &place)) {
        add_site(planner, draft.name, draft.site);
        add_reentries(planner, &draft, jumps);
    }
}

void planner_add_event(struct planner *planner, const struct event_point *point)
{
    struct draft draft = {
        .name = point->name,
        .site = {.role = SITE_ENTRY,
                 .flags = span_flags(planner, 0),
                 .address = point->number,
                 .origin = point->number,
                 .moved_past = point->is_past},
        .variables = point->variables,
        .results = planner->options.returns ? point->results : (struct variables){0},
        .has_errors = point->results.count,
    };
    if (planner->options.returns)
        draft.site.flags |= SITE_BY_THREAD | SITE_TRACKS_CALL | (planner->defers ? SITE_DEFERS_CALL : 0);
    if (!compile(planner, &draft))
        return;
    if (planner->options.values)
        draft_add_values(planner, &draft);
    add_site(planner, point->name, draft.site);
    function_named(planner, point->name)->is_unlisted = point->is_unlisted;
    if (planner->options.returns)
        add_site(planner, point->name,
                 (struct site){.role = SITE_EXIT,
                               .flags = SITE_BY_THREAD | (point->may_fail ? SITE_MAY_FAIL : 0),
                               .address = point->number,
                               .origin = point->number,
                               .moved_past = point->is_past});
}

static struct site site_at(const struct draft *draft, const struct instruction *instruction, enum site_role role)
{
    return (struct site){
        .role = role,
        .flags = draft->site.flags & SITE_GO_STACK,
        .address = instruction->address,
        .origin = instruction->address,
        .frame_distance = CALL_FRAME_DISTANCE,
        .is_cheap = instruction->is_emulated,
        .emulation = instruction->emulation,
        .is_call = instruction->flow == FLOW_CALL,
    };
}

static void add_exits(struct planner *planner, const struct draft *draft, const struct exits *exits)
{
    for (unsigned i = 0; i < exits->items->len; i++) {
        const struct exit *exit = &g_array_index(exits->items, struct exit, i);
        struct site site = site_at(draft, &exit->instruction, exit->role);
        site.flags |= exit->after_follow ? SITE_AFTER_FOLLOW : 0;
        site.flags |= exit->begins_anew || (site.flags & SITE_GO_STACK) ? SITE_HAS_NO_LANDING : 0;
        site.guard = exit->guard;
        site.return_distance = (int32_t)(draft->site.origin - site.address);
        add_site(planner, draft->name, site);
    }
}

/* It shares the entry's instruction, and so its trap. */
static void add_uretprobe(struct planner *planner, const struct draft *draft, const struct placement *place)
{
    struct site site = site_at(draft, &place->instruction, SITE_EXIT);
    site.flags |= SITE_AFTER_RETURN;
    site.origin = draft->site.origin;
    site.frame_distance = 0;
    site.emulation.bits = 0;
    add_site(planner, draft->name, site);
    plan_notice(planner->plan, "with --fast-returns, calls nested more than 64 deep lose their returns");
}

static void add_reentries(struct planner *planner, const struct draft *draft, const GArray *reentries)
{
    for (unsigned i = 0; i < reentries->len; i++) {
        const struct reentry *reentry = &g_array_index(reentries, struct reentry, i);
        struct site site = site_at(draft, &reentry->instruction, SITE_REENTRY);
        site.guard = reentry->guard;
        /* The mark is for the callee's frame, which begins at the stack pointer. */
        if (reentry->instruction.flow == FLOW_CALL)
            site.frame_distance = 0;
        add_site(planner, draft->name, site);
    }
}

static struct draft draft_entry(struct planner *planner, const struct entry *entry)
{
    struct plan *plan = planner->plan;
    uint64_t address = entry->body.start;
    struct draft draft = {
        .name = entry->name,
        .site = {.role = SITE_ENTRY,
                 .flags = span_flags(planner, address),
                 .address = address,
                 .origin = address,
                 .saves = planner->saves},
        .is_entry = true,
    };
    if (planner->options.returns)
        draft.site.flags |= SITE_TRACKS_CALL | (planner->defers ? SITE_DEFERS_CALL : 0);
    if (function_is_go(plan->binary, address))
        draft.site.flags |= SITE_GO_STACK;
    if (planner_needs_variables(planner))
        draft.variables = variables_at_entry(plan->binary, address, entry->follows_abi, &plan->arena);
    if (planner->options.returns && planner_needs_variables(planner))
        draft.results = variables_at_return(plan->binary, address, entry->follows_abi, &plan->arena);
    return draft;
}

/* No function is safe for one by its own code: a signal's handler can throw from it, or run it on another stack. */
static bool wants_uretprobe(const struct planner *planner, const struct entry *entry, const struct exits *exits)
{
    return planner->options.fast_returns && !binary_is_go(planner->plan->binary) &&
           exits_allow_uretprobe(planner->plan->binary, entry, exits);
}

static bool has_call(const GArray *reentries)
{
    for (unsigned i = 0; i < reentries->len; i++) {
        if (g_array_index(reentries, struct reentry, i).instruction.flow == FLOW_CALL)
            return true;
    }
    return false;
}

static enum placement_reach reach_of(const struct plan_options *options)
{
    if (options->no_placement)
        return REACH_ALLOWED;
    return options->stops ? REACH_LANDING_PAD : REACH_EMULATED;
}

void planner_add_entry(struct planner *planner, const struct entry *entry, GHashTable *namesakes)
{
    struct plan *plan = planner->plan;
    struct draft draft = draft_entry(planner, entry);
    struct placement_request request = {entry->body, entry->body.start, reach_of(&planner->options), .is_entry = true};
    struct instruction stack_check;
    if (!planner->options.hardware)
        draft.site.origin = request.origin = placement_after_sled(plan->binary, request.origin);
    bool checks_stack =
        (draft.site.flags & SITE_GO_STACK) && placement_go_stack_check(plan->binary, request.origin, &stack_check);
    if (checks_stack)
        draft.site.origin = request.origin = stack_check.address + stack_check.length;

    g_autoptr(GArray) reentries = g_array_new(false, false, sizeof(struct reentry));
    if (!compile(planner, &draft))
        return;
    if (!reentries_find(plan->binary, entry, request.origin, reentries, &plan->arena) ||
        (planner->options.hardware && reentries->len && !planner->options.stops)) {
        plan_refuse(plan, entry->name, request.origin,
                    "it loops back to its start, and its turns cannot be told from its calls");
        return;
    }
    if (planner->options.hardware)
        g_array_set_size(reentries, 0);
    if (planner->options.call_sites == CALL_SITES_FORBIDDEN && has_call(reentries)) {
        plan_refuse(plan, entry->name, request.origin, "another form of it reaches it by " CALL_SITE_REFUSAL);
        return;
    }
    auto_ptr(exits) exits = planner->options.returns ? exits_find(plan->binary, entry, namesakes, &plan->arena) : NULL;
    if (exits && exits->refusal) {
        plan_refuse(plan, entry->name, entry->body.start, "its returns cannot all be probed: 0x%" PRIx64 " is %s",
                    exits->refused_at, exits->refusal);
        return;
    }
    bool has_uretprobe = exits && !reentries->len && wants_uretprobe(planner, entry, exits);
    request.keeps_stack_pointer = has_uretprobe;

    struct placement place;
    if (!find_place(planner, &draft, request, &place))
        return;
    if (checks_stack && !instruction_is_cheap(&place.instruction, planner->options.has_emulation) &&
        request.reach == REACH_EMULATED && !reentries->len) {
        place = (struct placement){.instruction = stack_check};
        draft.site.guard = guard_taken(&stack_check, false, &plan->arena);
    } else if (reentries->len) {
        draft.site.flags |= SITE_MAY_REPEAT;
        draft.site.guard = guard_always();
    }
    if (!settle(planner, &draft, &place))
        return;
    if (exits && !has_uretprobe && planner->options.may_land && !binary_is_go(plan->binary) &&
        exits_allow_uretprobe(plan->binary, entry, exits))
        draft.site.flags |= SITE_MAY_LAND;
    add_site(planner, draft.name, draft.site);
    add_reentries(planner, &draft, reentries);
    if (has_uretprobe)
        add_uretprobe(planner, &draft, &place);
    else if (exits)
        add_exits(planner, &draft, exits);
}

/* At one address, a call begins before it ends, and a callee returns before the function that jumped to it. */
static int rank_of(const struct site *site)
{
    return (site->role != SITE_ENTRY) + ((site->flags & SITE_AFTER_FOLLOW) != 0);
}

static int compare_sites(const void *a, const void *b)
{
    return rank_of(a) - rank_of(b);
}

/* A callee's exit that no other site shares costs a trap for each of the callee's calls, whoever makes it. */
static void mark_extra_followers(GArray *sites)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
    struct site *all = (struct site *)sites->data;
    for (size_t i = 0; i < sites->len; i++) {
        if (!(all[i].flags & SITE_AFTER_FOLLOW))
            g_hash_table_add(needed, GSIZE_TO_POINTER(all[i].address));
    }
    for (size_t i = 0; i < sites->len; i++) {
        if (!(all[i].flags & SITE_HAS_NO_LANDING) && !g_hash_table_contains(needed, GSIZE_TO_POINTER(all[i].address)))
            all[i].flags |= SITE_COUNTS_WASTE;
    }
}

bool planner_finish(struct planner *planner, GError **error)
{
    struct plan *plan = planner->plan;
    if (planner->first_error && plan->sites->len == 0) {
        g_propagate_error(error, g_steal_pointer(&planner->first_error));
        return false;
    }
    if (planner->misfits)
        plan_notice(plan, "left out %u %s in %s that the expression does not fit", planner->misfits,
                    planner->misfits == 1 ? "match" : "matches",
                    plan->binary ? binary_name(plan->binary) : "the kernel");
    mark_extra_followers(plan->sites);
    g_array_sort(plan->sites, compare_sites);
    return true;
}
