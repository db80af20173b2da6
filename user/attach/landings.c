#include "attach/landings.h"

#include "arch/shadow_stacks.h"
#include "kernel/map.h"
#include "probe/landing.h"
#include "runtime/modules.h"
#include "track/tracking.h"

enum {
    /* Each is a link, or without uprobe_multi a few perf events that are slow to close. */
    MAX_LANDINGS = 2048,
    MAX_PERF_LANDINGS = 16,
    /* Hits that end no call are put up with until there are this many, and this many for each call. */
    TOLERATED_WASTE = 4096,
    WASTE_FACTOR = 16,
};

/* A landing that was taken away keeps its installation, and is not put back. */
static struct installation *find_landing(const struct probe *probe, const struct binary *binary, uint64_t address,
                                         size_t *count)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct installation *installation = probe->installations->pdata[i];
        if (!installation->plan->landing || installation->retired_ns)
            continue;
        if (installation->plan->binary == binary && installation->plan->landing == address)
            return installation;
        ++*count;
    }
    return NULL;
}

static struct installation *install(const struct landings_setup *setup, struct probe *probe,
                                    const struct context *context, const struct module *module, uint64_t address)
{
    size_t count = 0;
    struct installation *known = find_landing(probe, module->backing, address, &count);
    if (known || count >= (kernel_has_multi(setup->kernel) ? MAX_LANDINGS : MAX_PERF_LANDINGS))
        return known;
    const struct probe_request *wanted = &probe->request;
    struct landing_request request = {
        address,
        .needs_results =
            wanted->plan.heap || probe->spec->condition || !question_is_only_duration(wanted->plan.question),
        .stays = wanted->plan.heap || wanted->stack || wanted->action == BREAKPOINT_SAMPLE,
        .has_emulation = kernel_has_emulation(setup->kernel),
        .call_sites =
            shadow_stacks_judge(module->backing, tracked_of(context)->has_shadow_stack, setup->is_for_everyone),
    };
    struct plan *plan = plan_landing(module->backing, &request);
    return plan ? probed_files_install(setup->files, probe, plan, module->name, false, NULL) : NULL;
}

void landings_serve(const struct landings_setup *setup, struct probe *probe, struct context *context,
                    const struct request *request)
{
    struct landing_key key = {request->range.start, request->range.size, request->pid, probe->index};
    const struct module *module = module_at(context, key.address - 1);
    bool takes_uprobes = module && module->kind == MODULE_FILE && module->backing &&
                         (key.address < module->copy_start || key.address >= module->copy_end);
    struct installation *landing =
        takes_uprobes ? install(setup, probe, context, module, key.address - module->bias) : NULL;
    uint32_t distance = LANDING_REFUSED;
    bool is_new;
    if (landing)
        probed_files_join(setup->files, landing, context);
    if (landing && !landing->is_wasteful &&
        probed_files_attach(setup->files, landing, setup->is_for_everyone ? 0 : context->pid, &is_new, NULL))
        distance = -g_array_index(landing->plan->sites, struct site, 0).return_distance;
    map_put(kernel_map(setup->kernel, "landings"), &key, &distance);
}

static uint64_t count_hits(const struct landings_setup *setup, const struct installation *installation, bool of_waste)
{
    const GArray *sites = installation->plan->sites;
    g_autofree struct site_entry *entries = NULL;
    uint64_t hits = 0;
    for (size_t i = 0; i < sites->len && !installation->retired_ns; i++) {
        if (!(g_array_index(sites, struct site, i).flags & SITE_COUNTS_WASTE) == of_waste)
            continue;
        entries = entries ?: installation_read_sites(setup->installations, installation);
        hits += entries[i].hits;
    }
    return hits;
}

/* BPF counts those of totals, and the engine the others. */
static uint64_t count_calls(const struct landings_setup *setup, const struct probe *probe)
{
    uint64_t calls = probe->breakpoint.hit_count;
    for (size_t i = 0; i < probe->installations->len; i++)
        calls += count_hits(setup, probe->installations->pdata[i], false);
    return calls;
}

void landings_curb_waste(const struct landings_setup *setup, struct probe *probe)
{
    uint64_t calls = 0;
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct installation *installation = probe->installations->pdata[i];
        uint64_t waste = installation->is_wasteful ? 0 : count_hits(setup, installation, true);
        if (waste < TOLERATED_WASTE || waste / WASTE_FACTOR < (calls = calls ?: count_calls(setup, probe)))
            continue;
        installation->is_wasteful = true;
        if (!installation->plan->landing)
            kernel_state(setup->kernel)->probes[probe->index].has_no_followers = true;
        probed_files_drop_wasteful(setup->files, installation);
    }
}
