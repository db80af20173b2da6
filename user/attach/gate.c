#include "attach/gate.h"

#include "base/clock.h"
#include "base/log.h"
#include "probe/pattern.h"
#include "runtime/modules.h"
#include "track/mappings.h"

struct gatekeeper {
    struct gatekeeper_setup setup;
};

/* The gate outlives an exec, and serves the new program if that has the same loader. */
static bool has_gated_loader(struct loader_gates *gates, const struct context *context)
{
    const struct tracked *process = tracked_of(context);
    const struct binary *loader = loader_gates_loader(gates, context->pid);
    for (size_t i = 0; loader && i < process->mapped->len; i++) {
        if (((const struct module *)process->mapped->pdata[i])->backing == loader)
            return true;
    }
    return false;
}

static void attach_gate(struct loader_gates *gates, const struct context *context)
{
    const struct tracked *process = tracked_of(context);
    for (size_t i = 0; i < process->mapped->len; i++) {
        const struct module *module = process->mapped->pdata[i];
        if (module->kind != MODULE_FILE || !module->backing || !loader_gates_fit(module->backing))
            continue;
        g_autoptr(GError) error = NULL;
        if (!loader_gates_attach(gates, context->pid, module->backing, &error) && error->code != STATUS_NOT_FOUND)
            log_warning("libraries that %d opens are attached late: %s", context->pid, error->message);
        return;
    }
}

static bool may_await_modules(const struct probe *probe)
{
    return probe->spec && probe->spec->kind < PROBE_SYSTEM_CALL && !probe->named_file && !probe->is_detached;
}

static void add_anchor(struct gate_anchors *anchors, uint64_t address)
{
    if (anchors->count < MAX_GATE_ANCHORS)
        anchors->addresses[anchors->count] = address;
    anchors->count++;
}

/* A glob over every module may match in any library. A plain name, or a plain module's, has been found when it has. */
static bool names_one_place(const struct probe_spec *spec)
{
    auto_ptr(pattern) pattern = pattern_create(spec->module ? spec->module : spec->name);
    return spec->kind != PROBE_JIT && !pattern->has_wildcard;
}

/* Adds an anchor in the first module of the process that has the probe, unless `homes` has that module already. */
static bool is_installed_in(const struct probe *probe, const struct tracked *process, GHashTable *homes,
                            struct gate_anchors *anchors)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        const struct installation *installation = probe->installations->pdata[i];
        for (size_t j = 0; j < process->mapped->len && !installation->retired_ns && !installation->plan->landing; j++) {
            struct module *module = process->mapped->pdata[j];
            if (module->backing != installation->plan->binary)
                continue;
            if (g_hash_table_add(homes, module))
                add_anchor(anchors, module->bias + g_array_index(installation->plan->sites, struct site, 0).address);
            return true;
        }
    }
    return false;
}

static bool may_any_await_modules(const GPtrArray *probes)
{
    for (size_t i = 0; i < probes->len; i++) {
        if (may_await_modules(probes->pdata[i]))
            return true;
    }
    return false;
}

/*
 * A namesake could come with any library, but that is too rare to hold a running process for: it is attached late,
 * with a warning. Where nothing is awaited, that holds for as long as the anchors that this adds stay mapped.
 */
static bool are_modules_awaited(const struct gatekeeper_setup *setup, const struct tracked *process,
                                struct gate_anchors *anchors)
{
    const GPtrArray *probes = probes_all(setup->probes);
    bool is_eager = launcher_pid(setup->launcher) || setup->shared->has_breakpoints || process->was_seen_starting;
    g_autoptr(GHashTable) homes = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < probes->len; i++) {
        const struct probe *probe = probes->pdata[i];
        bool is_on_data = probe->spec && probe->spec->kind > PROBE_JIT;
        if (may_await_modules(probe) && (!is_on_data || is_eager) &&
            (is_eager || !names_one_place(probe->spec) || !is_installed_in(probe, process, homes, anchors)))
            return true;
    }
    return false;
}

static bool has_uprobes(const GPtrArray *probes)
{
    for (size_t i = 0; i < probes->len; i++) {
        const struct probe_spec *spec = ((const struct probe *)probes->pdata[i])->spec;
        if (!spec || spec->kind < PROBE_SYSTEM_CALL)
            return true;
    }
    return false;
}

/* LLVM's JIT takes back its names as it ends, and a short program can be over before snag has probed its notifier. */
static bool is_loading_llvm(const struct gatekeeper_setup *setup, const struct context *context)
{
    if (!launcher_is_loading(setup->launcher) || context->pid != launcher_pid(setup->launcher))
        return false;
    const struct module *program = module_of_program(context);
    return program && binary_needs_library(program->backing, "libLLVM*");
}

static void review(const struct gatekeeper_setup *setup, const struct context *context)
{
    if (setup->is_wide)
        return;
    const GPtrArray *probes = probes_all(setup->probes);
    /* A listing must see a runtime's library before its first call. */
    bool listing_waits = runtimes_are_listed(setup->runtimes) && launcher_pid(setup->launcher);
    /* The C library of a launched command is awaited by the guard against copied traps. */
    bool guard_waits = launcher_is_loading(setup->launcher) && has_uprobes(probes);
    bool sampling_waits = setup->only_samples_cpu && is_loading_llvm(setup, context);
    if ((may_any_await_modules(probes) || listing_waits || guard_waits || sampling_waits) &&
        !has_gated_loader(setup->gates, context))
        attach_gate(setup->gates, context);
    struct gate_anchors anchors = {0};
    bool is_idle = !listing_waits && !are_modules_awaited(setup, tracked_of(context), &anchors);
    loader_gates_set_idle(setup->gates, context->pid, context_live_thread(context), is_idle ? &anchors : NULL);
}

void gatekeeper_review(struct gatekeeper *keeper, bool unsettles)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(keeper->setup.tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        const struct context *context = contexts->pdata[i];
        review(&keeper->setup, context);
        if (unsettles)
            loader_gates_unsettle(keeper->setup.gates, context->pid);
    }
}

/* Its children would inherit the gate and spin at it, and the timer would count that as their work. */
void gatekeeper_note_passage(struct gatekeeper *keeper, pid_t pid)
{
    if (keeper->setup.only_samples_cpu && !launcher_is_loading(keeper->setup.launcher))
        loader_gates_detach(keeper->setup.gates, pid);
}

void gatekeeper_hear(void *user, const struct announcement *news)
{
    const struct gatekeeper_setup *setup = &((struct gatekeeper *)user)->setup;
    if (announcement_ends_uprobes(news, !setup->has_multi))
        loader_gates_detach(setup->gates, news->pid);
    else if (news->kind == PROCESS_BEGAN ||
             (news->kind == PROCESS_MAPPED && news->module->kind == MODULE_FILE && news->module->backing))
        review(setup, news->context);
}

static void find_unloaded(const struct gatekeeper_setup *setup, struct context *context, mappings_check *are_known,
                          void *user)
{
    uint64_t start_ns = clock_now_ns();
    /* What snag knew of an unloaded library has gone with it. */
    if (mappings_prune(setup->tracking, context, start_ns))
        loader_gates_unsettle(setup->gates, context->pid);
    review(setup, context);
    /* Code that has just taken the place of an unloaded library passes for it, until snag hears of that mapping. */
    loader_gates_note_scan(setup->gates, context->pid, start_ns, are_known(user, context->pid));
}

static bool is_target(void *registry, pid_t pid)
{
    return registry_find_process(registry, pid);
}

void gatekeeper_upkeep(struct gatekeeper *keeper, mappings_check *are_known, void *user)
{
    const struct gatekeeper_setup *setup = &keeper->setup;
    g_autoptr(GPtrArray) contexts = registry_contexts(setup->tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        struct context *context = contexts->pdata[i];
        if (loader_gates_scan_is_due(setup->gates, context->pid))
            find_unloaded(setup, context, are_known, user);
    }
    loader_gates_sweep(setup->gates, is_target, setup->tracking->registry);
}

/* If its file comes back, that has to be waited for again. */
static void on_retired(void *user, const struct installation *installation)
{
    const struct gatekeeper_setup *setup = &((struct gatekeeper *)user)->setup;
    if (!installation->plan->binary || installation->plan->landing || binary_fd(installation->plan->binary) < 0)
        return;
    g_autoptr(GPtrArray) contexts = registry_contexts(setup->tracking->registry);
    for (size_t i = 0; i < contexts->len; i++)
        loader_gates_unsettle(setup->gates, ((struct context *)contexts->pdata[i])->pid);
}

struct gatekeeper *gatekeeper_create(const struct gatekeeper_setup *setup)
{
    struct gatekeeper *keeper = g_new(struct gatekeeper, 1);
    keeper->setup = *setup;
    installations_observe(setup->installations, (struct installation_observer){on_retired, .user = keeper});
    return keeper;
}

void gatekeeper_destroy(struct gatekeeper *keeper)
{
    installations_unobserve(keeper->setup.installations, keeper);
    g_free(keeper);
}
