#include "attach/site_uprobes.h"

#include "arch/shadow_stacks.h"
#include "attach/quick_tally.h"

enum {
    FLAGS_OF_TIMING = SITE_TRACKS_CALL | SITE_HAS_GROUPS | SITE_HAS_AMOUNT | SITE_SIGNED_AMOUNT
};

/* All or none, since sites that share an address fire in order only within one link. */
static bool only_times(const struct installation *installation)
{
    const GArray *sites = installation->plan->sites;
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        bool is_plain = site->role == SITE_ENTRY ? (site->flags & ~SITE_MAY_FAULT) == FLAGS_OF_TIMING
                                                 : site->role == SITE_EXIT && !(site->flags & ~SITE_AFTER_RETURN);
        if (!is_plain || site->guard.length || site->condition.length)
            return false;
    }
    const struct probe_request *request = &installation->probe->request;
    return request->action == BREAKPOINT_HISTOGRAM && request->every <= 1 &&
           question_is_only_duration(request->plan.question);
}

static enum program_id program_for(const struct installation *installation, const struct site *site,
                                   enum program_id usual)
{
    if (!probe_keeps_totals(installation->probe) || site->role != SITE_ENTRY ||
        (site->flags & (SITE_TRACKS_CALL | SITE_ENDS_SPAN)) || site->guard.length || site->condition.length)
        return usual;
    if (!(site->flags & SITE_HAS_GROUPS))
        return PROGRAM_COUNT;
    return quick_tally_describe(site->tally, &(struct site_entry){0}) ? PROGRAM_GROUP : usual;
}

static bool attach_group(struct uprobe_set *set, struct copy_guard *guard, const struct installation *installation,
                         struct uprobes_request request, enum program_id usual, GPtrArray *links, GError **error)
{
    const GArray *sites = installation->plan->sites;
    g_autofree struct uprobe_point *points = g_new(struct uprobe_point, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct site *site = &g_array_index(sites, struct site, i);
        if (program_for(installation, site, usual) == request.program &&
            !(site->flags & SITE_AFTER_RETURN) == !request.at_return)
            points[request.count++] =
                (struct uprobe_point){site->offset, site->semaphore_offset, installation->first_site + i};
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
                               const struct installation *installation, pid_t pid, GError **error)
{
    enum program_id usual = only_times(installation) ? PROGRAM_TIME_CALL : PROGRAM_PROBE;
    /* Returns come first, so that no call is tracked whose return could not be seen. */
    const struct uprobes_request groups[] = {
        {.program = usual, .at_return = true},
        {.program = usual},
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
        if (!attach_group(set, guard, installation, request, usual, links, error))
            return NULL;
    }
    return g_steal_pointer(&links);
}
