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
};

static struct installation *find_landing(const struct probe *probe, const struct binary *binary,
                                         const struct landing_request *request, size_t *count)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct installation *installation = probe->installations->pdata[i];
        const struct plan *plan = installation->plan;
        if (!plan->landing || installation->retired_ns)
            continue;
        if (plan->binary == binary && plan->landing == request->return_address && plan->landed == request->function)
            return installation;
        ++*count;
    }
    return NULL;
}

static struct installation *install(const struct landings_setup *setup, const struct installation *callee,
                                    const struct site *site, const struct context *context, const struct module *module,
                                    uint64_t address)
{
    struct probe *probe = callee->probe;
    const struct probe_request *wanted = &probe->request;
    bool is_entry = site->role == SITE_ENTRY, is_same_file = module->backing == callee->plan->binary;
    /* A file that was not asked for may check its own code, and speed is not worth that. */
    if (is_entry && !is_same_file)
        return NULL;
    struct landing_request request = {
        address,
        installation_number_of(callee, site->function),
        .entry = is_entry ? site->origin : 0,
        .is_for_speed = is_entry,
        .needs_results =
            wanted->plan.heap || probe->spec->condition || !question_is_only_duration(wanted->plan.question),
        .stays = wanted->plan.heap || wanted->stack || wanted->action == BREAKPOINT_SAMPLE,
        .is_only_timed = probe_keeps_totals(probe),
        .has_emulation = kernel_has_emulation(setup->kernel),
        .call_sites =
            shadow_stacks_judge(module->backing, tracked_of(context)->has_shadow_stack, setup->is_for_everyone),
    };
    size_t count = 0, limit = kernel_has_multi(setup->kernel) ? MAX_LANDINGS : MAX_PERF_LANDINGS;
    struct installation *known = find_landing(probe, module->backing, &request, &count);
    /* Some room is kept for jumps. */
    if (known || count >= limit - (is_entry ? limit / 4 : 0))
        return known;
    struct plan *plan = plan_landing(module->backing, &request);
    return plan ? probed_files_install(setup->files, probe, plan, module->name, is_same_file, NULL) : NULL;
}

uint32_t landings_provide(const struct landings_setup *setup, uint32_t site_index, struct context *context,
                          uint64_t return_address)
{
    struct installation *callee;
    const struct site *site = installations_find_site(setup->installations, site_index, &callee);
    const struct module *module = module_at(context, return_address - 1);
    if (!site || callee->retired_ns || !module || module->kind != MODULE_FILE || !module->backing ||
        (return_address >= module->copy_start && return_address < module->copy_end))
        return LANDING_REFUSED;
    struct installation *landing = install(setup, callee, site, context, module, return_address - module->bias);
    if (!landing)
        return LANDING_REFUSED;
    bool is_new;
    probed_files_join(setup->files, landing, context);
    if (!probed_files_attach(setup->files, landing, setup->is_for_everyone ? 0 : context->pid, &is_new, NULL))
        return LANDING_REFUSED;
    return -g_array_index(landing->plan->sites, struct site, 0).return_distance;
}

struct dropping {
    const struct installations *installations;
    uint32_t function;
};

static bool is_of_function(void *user, const void *key, const void *distance G_GNUC_UNUSED)
{
    const struct dropping *dropping = user;
    struct installation *callee;
    const struct site *site =
        installations_find_site(dropping->installations, ((const struct landing_key *)key)->site, &callee);
    return !site || installation_number_of(callee, site->function) == dropping->function;
}

void landings_forget(const struct landings_setup *setup, uint32_t function)
{
    map_sweep(kernel_map(setup->kernel, "landings"), is_of_function,
              &(struct dropping){setup->installations, function});
}

void landings_drop(const struct landings_setup *setup, struct probe *probe, uint32_t function)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct installation *installation = probe->installations->pdata[i];
        if (installation->plan->landed == function)
            probed_files_retire(setup->files, installation);
    }
}
