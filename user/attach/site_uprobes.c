#include "attach/site_uprobes.h"

#include "arch/shadow_stacks.h"
#include "attach/quick_tally.h"

enum {
    FLAGS_OF_TIMING = SITE_TRACKS_CALL | SITE_HAS_GROUPS | SITE_HAS_AMOUNT | SITE_SIGNED_AMOUNT
};

/* What is being attached. */
struct selection {
    const struct installation *installation;
    bool of_ends;
    GHashTable *lasting; /* the set of the addresses whose sites never change */
    GHashTable *untimed; /* if the probe only times: the set of the addresses that need the whole program; else NULL */
};

/* Sites that share an address fire in order only within one link. */
static GHashTable *find_untimed(const struct installation *installation)
{
    const struct probe_request *request = &installation->probe->request;
    if (request->action != BREAKPOINT_HISTOGRAM || request->every > 1 ||
        !question_is_only_duration(request->plan.question) ||
        (installation->probe->spec->condition && expr_awaits_end(installation->probe->spec->condition, true)))
        return NULL;
    const GArray *sites = installation->plan->sites;
    GHashTable *addresses = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        bool is_plain = site->role == SITE_ENTRY ? (site->flags & ~(SITE_MAY_FAULT | SITE_MAY_LAND)) == FLAGS_OF_TIMING
                                                 : (site->role == SITE_EXIT || site->role >= SITE_LANDING) &&
                                                       !(site->flags & ~SITE_AFTER_RETURN);
        if (!is_plain || site->guard.length || site->condition.length)
            g_hash_table_add(addresses, GSIZE_TO_POINTER(site->address));
    }
    return addresses;
}

static GHashTable *find_lasting(const GArray *sites)
{
    GHashTable *addresses = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        if (!(site->flags & SITE_COUNTS_WASTE) && (site->role != SITE_EXIT || (site->flags & SITE_AFTER_RETURN)))
            g_hash_table_add(addresses, GSIZE_TO_POINTER(site->address));
    }
    return addresses;
}

static bool is_selected(const struct selection *selection, const struct site *site)
{
    const struct installation *installation = selection->installation;
    bool is_lasting = g_hash_table_contains(selection->lasting, GSIZE_TO_POINTER(site->address));
    if (is_lasting || !selection->of_ends)
        return is_lasting && !selection->of_ends;
    if (installation->is_wasteful && (site->flags & SITE_COUNTS_WASTE))
        return false;
    return !installation->landed || !g_hash_table_contains(installation->landed, site->function);
}

static enum program_id program_for(const struct selection *selection, const struct site *site)
{
    if (selection->untimed)
        return g_hash_table_contains(selection->untimed, GSIZE_TO_POINTER(site->address)) ? PROGRAM_PROBE
                                                                                          : PROGRAM_TIME_CALL;
    if (!probe_keeps_totals(selection->installation->probe) || site->role != SITE_ENTRY ||
        (site->flags & (SITE_TRACKS_CALL | SITE_ENDS_SPAN)) || site->guard.length || site->condition.length)
        return PROGRAM_PROBE;
    if (!(site->flags & SITE_HAS_GROUPS))
        return PROGRAM_COUNT;
    return quick_tally_describe(site->tally, &(struct site_entry){0}) ? PROGRAM_GROUP : PROGRAM_PROBE;
}

static bool attach_group(struct uprobe_set *set, struct copy_guard *guard, const struct selection *selection,
                         struct uprobes_request request, GPtrArray *links, GError **error)
{
    const struct installation *installation = selection->installation;
    const GArray *sites = installation->plan->sites;
    g_autofree struct uprobe_point *points = g_new(struct uprobe_point, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        if (is_selected(selection, site) && program_for(selection, site) == request.program &&
            !(site->flags & SITE_AFTER_RETURN) == !request.at_return)
            points[request.count++] = (struct uprobe_point){site->offset, site->semaphore_offset,
                                                            installation->first_site + i, site->emulation.bits};
    }
    request.points = points;
    if (!request.count)
        return true;
    copy_guard_learn(guard, &request);
    struct uprobes *uprobes = uprobes_attach(set, &request, error);
    if (uprobes)
        g_ptr_array_add(links, uprobes);
    return uprobes;
}

/* The plan may have been made before this process became a target. */
static bool check_shadow_stack(const struct plan *plan, pid_t pid, GError **error)
{
    bool has_call = false;
    for (size_t i = 0; i < plan->sites->len; i++)
        has_call |= g_array_index(plan->sites, struct site, i).is_call;
    return !has_call || !pid || !shadow_stack_is_on(pid) ||
           fail(error, STATUS_FAILED_PRECONDITION, "cannot probe %s in process %d: a site is " CALL_SITE_REFUSAL,
                binary_name(plan->binary), pid);
}

GPtrArray *site_uprobes_attach(struct uprobe_set *set, struct copy_guard *guard,
                               const struct installation *installation, bool of_ends, pid_t pid, GError **error)
{
    g_autoptr(GHashTable) untimed = find_untimed(installation);
    g_autoptr(GHashTable) lasting = find_lasting(installation->plan->sites);
    struct selection selection = {installation, of_ends, lasting, untimed};
    /* Returns come first, so that no call is tracked whose return could not be seen. */
    const struct uprobes_request groups[] = {
        {.program = PROGRAM_PROBE, .at_return = true},
        {.program = PROGRAM_TIME_CALL, .at_return = true},
        {.program = PROGRAM_PROBE},
        {.program = PROGRAM_TIME_CALL},
        {.program = PROGRAM_COUNT},
        {.program = PROGRAM_GROUP},
    };
    if (!check_shadow_stack(installation->plan, pid, error))
        return NULL;
    g_autoptr(GPtrArray) links = g_ptr_array_new_with_free_func((GDestroyNotify)uprobes_detach);
    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        struct uprobes_request request = groups[i];
        request.binary = installation->plan->binary;
        request.pid = pid;
        request.probe_index = installation->probe->index;
        if (!attach_group(set, guard, &selection, request, links, error))
            return NULL;
    }
    return g_steal_pointer(&links);
}
