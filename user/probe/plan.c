#include "probe/plan.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "probe/allocators.h"
#include "probe/inlines.h"
#include "probe/landing.h"
#include "probe/plan_notes.h"
#include "probe/planner.h"
#include "symbols/names.h"
#include "symbols/symbol_table.h"

static struct plan *plan_create(struct binary *binary)
{
    struct plan *plan = g_new0(struct plan, 1);
    plan->binary = binary ? binary_ref(binary) : NULL;
    plan->functions = g_ptr_array_new();
    plan->sites = g_array_new(false, false, sizeof(struct site));
    plan->refusals = g_ptr_array_new_with_free_func(g_free);
    plan->refused = g_array_new(false, false, sizeof(struct refusal));
    plan->notices = g_ptr_array_new_with_free_func(g_free);
    return plan;
}

void plan_destroy(struct plan *plan)
{
    g_ptr_array_unref(plan->functions);
    g_array_unref(plan->sites);
    g_ptr_array_unref(plan->refusals);
    g_array_unref(plan->refused);
    g_ptr_array_unref(plan->notices);
    arena_deinit(&plan->arena);
    g_clear_pointer(&plan->binary, binary_unref);
    g_clear_pointer(&plan->lender, binary_unref);
    g_free(plan);
}

/* For each name, the set of its entries' addresses. */
static GHashTable *group_namesakes(const GArray *entries)
{
    GHashTable *groups = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_hash_table_unref);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct entry *entry = &g_array_index(entries, struct entry, i);
        GHashTable *group = g_hash_table_lookup(groups, entry->name);
        if (!group) {
            group = g_hash_table_new(NULL, NULL);
            g_hash_table_insert(groups, (char *)entry->name, group);
        }
        g_hash_table_add(group, GSIZE_TO_POINTER(entry->body.start));
    }
    return groups;
}

static void leave_out_inlined_copies(struct planner *planner, const struct pattern *pattern, const GArray *copies)
{
    struct plan *plan = planner->plan;
    if (plan->sites->len || plan->refusals->len)
        plan_notice(plan, "%s: left out %u inlined %s in %s, since inlined code has no return", pattern->name,
                    copies->len, copies->len == 1 ? "copy" : "copies", binary_name(plan->binary));
    else
        plan_refuse(plan, pattern->name, g_array_index(copies, struct inlined_copy, 0).entry,
                    "it is only ever inlined, and so has no return; probe it without returns");
}

static void plan_inlined_copies(struct planner *planner, const struct pattern *pattern)
{
    struct plan *plan = planner->plan;
    g_autoptr(GArray) copies = inlines_find(plan->binary, pattern, &plan->arena);
    if (planner->options.returns && copies->len) {
        leave_out_inlined_copies(planner, pattern, copies);
        return;
    }
    bool has_loop = false;
    for (unsigned i = 0; i < copies->len; i++) {
        struct inlined_copy *copy = &g_array_index(copies, struct inlined_copy, i);
        struct point point = {.name = copy->function, .address = copy->before_loop ?: copy->entry, .is_inlined = true};
        if (planner_needs_variables(planner))
            point.variables = inlines_variables(plan->binary, copy, &plan->arena);
        planner_add_point(planner, &point);
        has_loop = has_loop || inlines_loops_to_entry(plan->binary, copy);
    }
    if (has_loop)
        plan_notice(plan, "%s: an inlined copy in %s begins with a loop, whose turns may count as calls", pattern->name,
                    binary_name(plan->binary));
    bool lacks_debug_info = plan->functions->len && !binary_dwarf(plan->binary);
    for (unsigned i = 0; i < plan->functions->len; i++)
        ((struct plan_function *)plan->functions->pdata[i])->lacks_debug_info = lacks_debug_info;
}

static void plan_functions(struct planner *planner, const char *name)
{
    struct plan *plan = planner->plan;
    auto_ptr(pattern) pattern = pattern_create(name);
    auto_ptr(entries) entries = entries_find(plan, pattern);
    g_autoptr(GHashTable) namesakes = planner->options.returns ? group_namesakes(entries->items) : NULL;
    for (unsigned i = 0; i < entries->items->len; i++) {
        const struct entry *entry = &g_array_index(entries->items, struct entry, i);
        planner_add_entry(planner, entry, namesakes ? g_hash_table_lookup(namesakes, entry->name) : NULL);
    }
    if (!planner->options.no_inlines && !planner->options.hardware)
        plan_inlined_copies(planner, pattern);
    if (!entries->lone_part || plan->sites->len || plan->refusals->len || planner->first_error)
        return;
    if (name_part_of(entries->lone_part) == PART_COLD)
        plan_refuse(plan, name, entries->lone_part_address, "%s is a cold part, which is jumped to and not called",
                    entries->lone_part);
    else
        plan_refuse(plan, name, entries->lone_part_address,
                    "only its part %s is left, which not every call reaches; probe that by name", entries->lone_part);
}

/* An inner variable hides an outer one of its name. */
static struct variables visible_variables(struct plan *plan, uint64_t address)
{
    struct variables all =
        variables_in_scope(plan->binary, address, address, 0, VARIABLES_PARAMETERS | VARIABLES_LOCALS, &plan->arena);
    struct variable *items = arena_new(&plan->arena, struct variable, all.count);
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    size_t count = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i].name && g_hash_table_add(seen, (char *)all.items[i].name))
            items[count++] = all.items[i];
    }
    return (struct variables){items, count};
}

/* A line that opens a function is its entry, where the parameters are not yet in their places. */
static bool plan_line_as_entry(struct planner *planner, const char *name, uint64_t address)
{
    const struct symbol *symbol = binary_function_at(planner->plan->binary, address);
    struct entry entry = {.name = name};
    if (!symbol || symbol->address != address || !code_span_at(planner->plan->binary, address, &entry.body))
        return false;
    enum name_part part = name_part_of(symbol->name);
    g_autoptr(GArray) scopes = source_scopes_at(planner->plan->binary, address);
    if (part == PART_COLD || part == PART_SPLIT || scopes->len > 1)
        return false;
    g_autoptr(GArray) family = g_array_new(false, false, sizeof(struct span));
    entry.family = g_array_append_val(family, entry.body);
    entry.follows_abi = part == PART_WHOLE;
    planner_add_entry(planner, &entry, NULL);
    return true;
}

static void plan_line(struct planner *planner, const struct probe_spec *spec)
{
    struct plan *plan = planner->plan;
    uint32_t line = spec->line;
    g_autoptr(GArray) addresses = source_line_addresses(plan->binary, spec->name, spec->line, &line);
    g_autofree char *name = g_strdup_printf("%s:%" PRIu32, spec->name, line);
    if (addresses->len && line != spec->line)
        plan_notice(plan, "%s:%" PRIu32 " has no code, so the probe is on line %" PRIu32, spec->name, spec->line, line);
    for (unsigned i = 0; i < addresses->len; i++) {
        struct point point = {.name = name, .address = g_array_index(addresses, uint64_t, i)};
        if (plan_line_as_entry(planner, name, point.address))
            continue;
        if (planner_needs_variables(planner))
            point.variables = visible_variables(plan, point.address);
        planner_add_point(planner, &point);
    }
}

static void plan_usdt_note(struct planner *planner, const struct usdt_note *note)
{
    struct plan *plan = planner->plan;
    g_autofree char *name = g_strdup_printf("%s:%s", note->provider, note->name);
    struct point point = {.name = name, .address = note->address, .is_trusted = true};
    struct instruction instruction;
    if (!code_decode(plan->binary, note->address, &instruction) || !instruction.is_nop) {
        plan_refuse(plan, name, note->address, "its note does not point at a nop");
        return;
    }
    /* The kernel refuses an odd offset, and with it every other site of the link. */
    if (note->semaphore && (!binary_address_to_offset(plan->binary, note->semaphore, &point.semaphore_offset) ||
                            point.semaphore_offset % sizeof(uint16_t))) {
        plan_refuse(plan, name, note->address, "its semaphore is misaligned, or not in the file");
        return;
    }
    if (planner_needs_variables(planner))
        point.variables = variables_of_usdt(plan->binary, note, &plan->arena);
    planner_add_point(planner, &point);
}

static void plan_usdt(struct planner *planner, const struct probe_spec *spec)
{
    size_t count;
    const struct usdt_note *notes = binary_usdt_notes(planner->plan->binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (fnmatch(spec->provider, notes[i].provider, 0) == 0 && fnmatch(spec->name, notes[i].name, 0) == 0)
            plan_usdt_note(planner, &notes[i]);
    }
}

/* A function has several names as a rule, and one probe. */
static void plan_allocators(struct planner *planner)
{
    struct plan *plan = planner->plan;
    g_autoptr(GArray) functions = allocators_in(plan->binary, &plan->arena);
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) no_namesakes = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < functions->len; i++) {
        const struct allocator_function *function = &g_array_index(functions, struct allocator_function, i);
        struct symbol symbol;
        if (!binary_find_symbol(plan->binary, function->name, &symbol))
            continue;
        auto_ptr(pattern) pattern = pattern_create(function->name);
        auto_ptr(entries) entries = entries_find(plan, pattern);
        planner->saves = function->saves;
        planner->options.returns = function->allocates;
        for (size_t k = 0; k < entries->items->len; k++) {
            const struct entry *entry = &g_array_index(entries->items, struct entry, k);
            if (g_hash_table_add(taken, GSIZE_TO_POINTER(entry->body.start)))
                planner_add_entry(planner, entry, no_namesakes);
        }
    }
    /* With a function that frees left out, all that it frees would look like a leak. */
    if (plan->refusals->len)
        g_array_set_size(plan->sites, 0);
}

static void plan_events(struct planner *planner)
{
    g_autoptr(GArray) points = planner->options.list_events(planner->options.events_user, &planner->plan->arena);
    for (size_t i = 0; i < points->len; i++)
        planner_add_event(planner, &g_array_index(points, struct event_point, i));
}

struct plan *plan_probe(const struct probe_spec *spec, struct binary *binary, const struct plan_options *options,
                        GError **error)
{
    auto_ptr(plan) plan = plan_create(binary);
    auto_planner planner;
    bool has_returns = (probe_kind_has_returns(spec->kind) || spec->kind == PROBE_JIT) && !options->hardware;
    planner_init(&planner, plan, spec->condition, options, has_returns);
    if (options->list_events)
        plan_events(&planner);
    else if (options->heap)
        plan_allocators(&planner);
    else if (spec->kind == PROBE_LINE)
        plan_line(&planner, spec);
    else if (spec->kind == PROBE_USDT)
        plan_usdt(&planner, spec);
    else
        plan_functions(&planner, spec->name);
    if (options->returns && !has_returns && plan->sites->len)
        plan_notice(plan, "%s has no return to probe, so only its hits are reported", spec->text);
    return planner_finish(&planner, error) ? g_steal_pointer(&plan) : NULL;
}

struct plan *plan_landing(struct binary *binary, const struct landing_request *request)
{
    static const struct plan_function nameless = {.name = ""};
    auto_ptr(plan) plan = plan_create(binary);
    plan->landing = request->return_address;
    plan->landed = request->function;
    if (!landing_find(binary, request, plan->sites, &plan->arena))
        return NULL;
    for (size_t i = 0; i < plan->sites->len; i++) {
        struct site *site = &g_array_index(plan->sites, struct site, i);
        site->function = &nameless;
        binary_address_to_offset(binary, site->address, &site->offset);
    }
    return g_steal_pointer(&plan);
}

struct plan *plan_address(struct binary *binary, uint64_t address, const char *name, GError **error)
{
    auto_ptr(plan) plan = plan_create(binary);
    auto_planner planner;
    planner_init(&planner, plan, NULL, &(struct plan_options){0}, false);
    planner.saves_overwritten = true;
    planner_add_point(&planner, &(struct point){.name = name, .address = address, .is_trusted = true});
    if (plan->sites->len)
        return g_steal_pointer(&plan);
    error_set(error, STATUS_FAILED_PRECONDITION, "%s", (const char *)plan->refusals->pdata[0]);
    return NULL;
}
