#include "attach/probes.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/slots.h"

struct probes {
    struct probes_setup setup;
    GPtrArray *providers;
    GPtrArray *all;
    struct slots *indexes;
    uint64_t last_number;     /* people type the ids of their probes, so those count from 1 */
    uint64_t last_unnumbered; /* and the others down from the top */
    uint64_t last_serial;
};

struct probes *probes_create(const struct probes_setup *setup)
{
    struct probes *probes = g_new(struct probes, 1);
    *probes = (struct probes){*setup, g_ptr_array_new(), g_ptr_array_new(), slots_create(MAX_PROBES),
                              .last_unnumbered = UINT64_MAX};
    return probes;
}

static struct probe *probe_at(const struct probes *probes, size_t index)
{
    return probes->all->pdata[index];
}

static struct provider *provider_at(const struct probes *probes, size_t index)
{
    return probes->providers->pdata[index];
}

void probes_destroy(struct probes *probes)
{
    while (probes->all->len)
        probes_remove(probes, &probe_at(probes, probes->all->len - 1)->breakpoint);
    for (size_t i = 0; i < probes->providers->len; i++)
        provider_at(probes, i)->destroy(provider_at(probes, i));
    g_ptr_array_unref(probes->providers);
    g_ptr_array_unref(probes->all);
    slots_destroy(probes->indexes);
    g_free(probes);
}

void probes_add_provider(struct probes *probes, struct provider *provider)
{
    g_ptr_array_add(probes->providers, provider);
}

const GPtrArray *probes_all(const struct probes *probes)
{
    return probes->all;
}

void probes_hear(void *user, const struct announcement *news)
{
    struct probes *probes = user;
    for (size_t i = 0; i < probes->providers->len; i++)
        provider_at(probes, i)->hear(provider_at(probes, i), news);
    for (size_t i = 0; news->kind == PROCESS_PROGRAM_ENDING && i < probes->all->len; i++)
        breakpoint_unresolve(&probe_at(probes, i)->breakpoint, news->context);
}

void probes_upkeep(struct probes *probes)
{
    for (size_t i = 0; i < probes->providers->len; i++) {
        if (provider_at(probes, i)->upkeep)
            provider_at(probes, i)->upkeep(provider_at(probes, i));
    }
}

static enum probe_action kernel_action(enum breakpoint_action action)
{
    static const enum probe_action actions[] = {[BREAKPOINT_COUNT] = ACTION_COUNT,
                                                [BREAKPOINT_HISTOGRAM] = ACTION_HISTOGRAM,
                                                [BREAKPOINT_LOG] = ACTION_REPORT,
                                                [BREAKPOINT_SAMPLE] = ACTION_REPORT,
                                                [BREAKPOINT_STOP] = ACTION_STOP};
    return actions[action];
}

static bool is_breakpoint(const struct probe *probe)
{
    return probe->spec && probe->spec->kind != PROBE_SIGNAL && probe->request.action == BREAKPOINT_STOP;
}

static void note_breakpoints(struct probes *probes)
{
    bool has_any = false;
    for (size_t i = 0; i < probes->all->len; i++)
        has_any |= is_breakpoint(probe_at(probes, i));
    probes->setup.shared->has_breakpoints = has_any;
}

static struct probe *enlist(struct probes *probes, uint64_t id, const struct probe_request *request, GError **error)
{
    uint32_t index = slots_take(probes->indexes, 1);
    if (!index) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED, "more than %d probes; a glob counts as one", MAX_PROBES - 1);
        return NULL;
    }
    probes->setup.shared->probes[index] = (struct probe_entry){
        .every = request->every,
        .only_tid = request->only_tid,
        .only_pursued = request->only_pursued,
        .action = request->plan.heap ? ACTION_HEAP : kernel_action(request->action),
        .wants_stack = request->stack || request->action == BREAKPOINT_SAMPLE,
    };
    struct probe *probe = probe_create(id, index, request);
    probe->serial = ++probes->last_serial;
    g_ptr_array_add(probes->all, probe);
    return probe;
}

static void detach(struct probes *probes, struct probe *probe)
{
    probes->setup.shared->probes[probe->index].action = ACTION_NONE;
    if (probe->provider && !probe->is_detached)
        probe->provider->detach(probe->provider, probe);
    probe->is_detached = true;
}

void probes_remove(struct probes *probes, struct breakpoint *breakpoint)
{
    struct probe *probe = (struct probe *)breakpoint;
    detach(probes, probe);
    g_ptr_array_remove(probes->all, probe);
    if (is_breakpoint(probe))
        note_breakpoints(probes);
    while (probe->installations->len)
        installation_destroy(probes->setup.installations, probe->installations->pdata[0]);
    slots_give_back(probes->indexes, probe->index, 1);
    probe_destroy(probe);
}

bool probes_have_breakpoints(const struct probes *probes)
{
    for (size_t i = 0; i < probes->all->len; i++) {
        if (is_breakpoint(probe_at(probes, i)))
            return true;
    }
    return false;
}

static bool attach(struct probes *probes, struct probe *probe, GError **error)
{
    if (probe->request.action == BREAKPOINT_STOP && probe_awaits_end(probe))
        return fail(error, STATUS_INVALID_ARGUMENT,
                    "a breakpoint stops at the call, where there is no retval or duration");
    for (size_t i = 0; i < probes->providers->len && !probe->provider; i++) {
        if (provider_at(probes, i)->accepts(probe))
            probe->provider = provider_at(probes, i);
    }
    if (!probe->provider)
        return fail(error, STATUS_UNIMPLEMENTED, "'%s' is of a kind that this run cannot attach", probe->request.text);
    return probe->provider->attach(probe->provider, probe, error);
}

static bool settle(const struct probes *probes, struct probe *probe, GError **error)
{
    if (probe->was_attached || probe->breakpoint.ever_resolved) {
        if (probe->refusal)
            log_warning("%.*s", (int)strcspn(probe->refusal->message, "\n"), probe->refusal->message);
        g_clear_error(&probe->refusal);
        return true;
    }
    /* One module's refusal is not the last word: ld.so has a malloc of its own, and is there before libc is. */
    if (probe->refusal && launcher_is_loading(probes->setup.launcher) && (!probe->spec->module || probe->missing_names))
        return true;
    if (probe->refusal) {
        g_propagate_error(error, g_steal_pointer(&probe->refusal));
        return false;
    }
    return probe->provider->can_still_match(probe->provider, probe) || probe_explain_absence(probe, error);
}

struct breakpoint *probes_add(struct probes *probes, const struct probe_request *request, GError **error)
{
    uint64_t id = request->id ?: request->is_unnumbered ? --probes->last_unnumbered : ++probes->last_number;
    struct probe *probe = enlist(probes, id, request, error);
    if (!probe)
        return NULL;
    probe->spec = probe_spec_parse(request->text, error);
    if (!probe->spec || !attach(probes, probe, error) || !settle(probes, probe, error)) {
        probes_remove(probes, &probe->breakpoint);
        return NULL;
    }
    note_breakpoints(probes);
    return &probe->breakpoint;
}

struct breakpoint *probes_add_at(struct probes *probes, const struct context *context, uint64_t address,
                                 const struct probe_request *request, GError **error)
{
    struct probe *probe = enlist(probes, --probes->last_unnumbered, request, error);
    if (!probe)
        return NULL;
    probe->place.context_id = context->id;
    probe->place.address = address;
    if (attach(probes, probe, error))
        return &probe->breakpoint;
    probes_remove(probes, &probe->breakpoint);
    return NULL;
}

bool probes_settle(struct probes *probes, GError **error)
{
    for (size_t i = 0; i < probes->all->len; i++) {
        struct probe *probe = probe_at(probes, i);
        g_autoptr(GError) why = NULL;
        if (!probe->spec || probe->is_hopeless || settle(probes, probe, &why))
            continue;
        probe->is_hopeless = true;
        if (!probe->request.may_wait && probe->request.action != BREAKPOINT_STOP) {
            g_propagate_error(error, g_steal_pointer(&why));
            return false;
        }
        log_setback(why);
    }
    return true;
}

bool probes_check_resolved(const struct probes *probes, GError **error)
{
    for (size_t i = 0; i < probes->all->len; i++) {
        const struct probe *probe = probe_at(probes, i);
        if (probe->spec && !probe->was_installed && !probe->breakpoint.ever_resolved && !probe->has_missed_process)
            return probe->refusal ? fail(error, probe->refusal->code, "%s", probe->refusal->message)
                                  : probe_explain_absence(probe, error);
    }
    return true;
}

void probes_detach_too_frequent(struct probes *probes)
{
    for (size_t i = 0; i < probes->all->len; i++) {
        struct probe *probe = probe_at(probes, i);
        if (probe->is_detached || !probes->setup.shared->probes[probe->index].is_too_frequent)
            continue;
        detach(probes, probe);
        log_warning("'%s' fired more than %" PRIu64 " times in a second, and is detached (--max-rate)",
                    probe->breakpoint.text, probes->setup.max_rate);
        tally_trouble(probes->setup.tallies, "probes detached for firing too often", 1);
    }
}

void probes_detach_all(struct probes *probes)
{
    probes_detach_too_frequent(probes);
    for (size_t i = 0; i < probes->all->len; i++)
        detach(probes, probe_at(probes, i));
}
