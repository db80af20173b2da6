#include "engine/parts.h"

#include <glib-unix.h>

#include "attach/event_provider.h"
#include "attach/trap_providers.h"
#include "attach/uprobe_provider.h"
#include "base/log.h"
#include "track/files.h"
#include "track/jobs.h"
#include "track/processes.h"

enum {
    TICK_MS = 20,
    WIDE_TICK_MS = 50,
    LEAST_BACKLOG_BYTES = 4 << 20,
    JIT_BACKLOG_BYTES = 64 << 20, /* one reading of a JIT list can make 100,000 events at once */
};

static void on_fork(void *gates, pid_t parent, pid_t child)
{
    loader_gates_inherit(gates, parent, child);
}

static bool wire_kernel(struct parts *parts, GError **error)
{
    struct kernel_request request = options_kernel_request(&parts->options);
    struct kernel *kernel = parts->kernel = kernel_load(&request, error);
    if (!kernel || !ring_init(&parts->control, kernel_map(kernel, "control"), kernel_map_capacity(kernel, "control"),
                              LARGEST_RECORD, error))
        return false;
    parts->shared = kernel_state(kernel);
    parts->shared->heap_period = parts->options.heap_period;
    parts->shared->takes_preemptions =
        (parts->options.features & ENGINE_TIMER) && (parts->options.features & ENGINE_OFF_CPU);
    /* As much may wait for a slow reader as may wait for the engine. */
    bool reads_only_jit = parts->options.features == ENGINE_JIT;
    parts->outlet.max_backlog = MAX(request.event_ring_size, reads_only_jit ? JIT_BACKLOG_BYTES : LEAST_BACKLOG_BYTES);
    log_spool();
    log_keep_warnings();
    parts->uprobes = uprobe_set_create(kernel);
    parts->gates = loader_gates_create(kernel, parts->uprobes);
    parts->copy_guard = copy_guard_create(kernel, parts->uprobes, error);
    if (!parts->copy_guard)
        return false;
    struct watchdog_setup setup = {kernel, parts->uprobes, parts->options.max_rate, on_fork, parts->gates};
    parts->watchdog = watchdog_create(&setup, error);
    if (!parts->watchdog)
        return false;
    if (options_watch_exits(&parts->options) && !kernel_attach_tracepoint(kernel, PROGRAM_TASK_EXIT, error))
        return false;
    if (options_watch_execs(&parts->options) && !kernel_attach_tracepoint(kernel, PROGRAM_TASK_EXEC, error))
        return false;
    return !parts->options.follow || kernel_attach_tracepoint(kernel, PROGRAM_TASK_FORK, error);
}

static void on_command_ended(void *user)
{
    struct parts *parts = user;
    if (parts->loop)
        loop_catch_up(parts->loop);
}

static bool wire_targets(struct parts *parts, uint64_t file_limit, GError **error)
{
    struct hold_table *table = parts->shared ? &parts->shared->holds : NULL;
    struct tracer_setup tracing = {table ? &parts->control : NULL, table, holds_on_held, holds_on_missed,
                                   &parts->holds};
    parts->tracer = tracer_create(&tracing, error);
    if (!parts->tracer)
        return false;
    parts->launcher =
        launcher_create(&(struct launcher_setup){parts->tracer, table, file_limit, on_command_ended, parts});
    parts->targets = targets_create(
        &(struct targets_setup){&parts->tracking, parts->kernel, parts->options.follow, parts->options.wide});
    announcer_subscribe(parts->tracking.announcer, targets_hear, parts->targets);
    return true;
}

static void wire_stacks(struct parts *parts)
{
    unsigned features = parts->options.features;
    struct runtime_setup setup = {
        .registry = parts->tracking.registry,
        .tallies = parts->outlet.tallies,
        .kernel = parts->kernel,
        .uprobes = parts->uprobes,
        .copy_guard = parts->copy_guard,
        .may_have_probes = features & (ENGINE_COUNTS | ENGINE_PROBES),
    };
    parts->runtimes = runtimes_create(features & (ENGINE_JIT | ENGINE_JIT_ONCE) ? &setup : NULL);
    parts->stacks = stacks_create(parts->runtimes, parts->options.source_lines);
}

static void wire_probes(struct parts *parts)
{
    struct tracking *tracking = &parts->tracking;
    bool has_multi = kernel_has_multi(parts->kernel);
    parts->sites = site_table_create(kernel_map(parts->kernel, "sites"), kernel_map(parts->kernel, "hot_hits"),
                                     kernel_map(parts->kernel, "code"));
    parts->installations = installations_create(parts->sites);
    parts->bindings = bindings_create(tracking->registry, kernel_map(parts->kernel, "bindings"));
    parts->probes = probes_create(&(struct probes_setup){parts->shared, parts->installations, parts->launcher,
                                                         tracking->tallies, parts->options.max_rate});
    struct uprobe_provider_setup for_files = {
        .kernel = parts->kernel,
        .registry = tracking->registry,
        .files = tracking->files,
        .targets = parts->targets,
        .launcher = parts->launcher,
        .installations = parts->installations,
        .bindings = parts->bindings,
        .uprobes = parts->uprobes,
        .copy_guard = parts->copy_guard,
        .debuggers = watchdog_debuggers(parts->watchdog),
        .gates = parts->gates,
        .tallies = tracking->tallies,
        .has_multi = has_multi,
        .is_for_everyone = options_probe_everyone(&parts->options),
        .is_wide = parts->options.wide,
    };
    parts->traps = hardware_traps_create(parts->kernel, parts->tracer);
    struct trap_provider_setup for_traps = {
        .registry = tracking->registry,
        .kernel = parts->kernel,
        .runtimes = parts->runtimes,
        .installations = parts->installations,
        .traps = parts->traps,
        .tallies = tracking->tallies,
        .bindings = parts->bindings,
        .launcher = parts->launcher,
        .uprobes = parts->uprobes,
        .copy_guard = parts->copy_guard,
        .debuggers = for_files.debuggers,
        .gates = parts->gates,
        .is_for_everyone = for_files.is_for_everyone,
        .is_wide = for_files.is_wide,
    };
    struct event_provider_setup for_events = {parts->kernel, tracking->registry, parts->installations, parts->bindings,
                                              parts->tracer};
    probes_add_provider(parts->probes, uprobe_provider_create(&for_files));
    probes_add_provider(parts->probes, jit_provider_create(&for_traps));
    probes_add_provider(parts->probes, watch_provider_create(&for_traps));
    probes_add_provider(parts->probes, python_provider_create(&for_traps));
    probes_add_provider(parts->probes, event_provider_create(&for_events));
    bool only_samples_cpu = parts->options.features == (ENGINE_TIMER | ENGINE_JIT);
    parts->gatekeeper = gatekeeper_create(
        &(struct gatekeeper_setup){tracking, parts->shared, parts->gates, parts->probes, parts->installations,
                                   parts->launcher, parts->runtimes, has_multi, parts->options.wide, only_samples_cpu});
    announcer_subscribe(tracking->announcer, bindings_hear, parts->bindings);
    announcer_subscribe(tracking->announcer, probes_hear, parts->probes);
    announcer_subscribe(tracking->announcer, gatekeeper_hear, parts->gatekeeper);
}

static bool wire_loop(struct parts *parts, const struct parts_setup *setup, GError **error)
{
    struct kernel *kernel = parts->kernel;
    parts->collectors = collectors_create(&(struct collector_setup){
        .outlet = &parts->outlet,
        .registry = parts->tracking.registry,
        .jobs = parts->tracking.jobs,
        .targets = parts->targets,
        .runtimes = parts->runtimes,
        .stacks = parts->stacks,
        .installations = parts->installations,
        .shared = parts->shared,
        .kernel = kernel,
        .interval_ns = parts->options.interval_ns,
        .maps = {kernel_map(kernel, "open_calls"), kernel_map(kernel, "deferred_calls"), kernel_map(kernel, "sleepers"),
                 kernel_map(kernel, "groups"), kernel_map(kernel, "hot_totals"), kernel_map(kernel, "histograms"),
                 kernel_map(kernel, "short_texts"), kernel_map(kernel, "long_texts"), kernel_map(kernel, "named_keys"),
                 kernel_map(kernel, "blocks")},
    });
    announcer_subscribe(parts->tracking.announcer, collectors_hear, parts->collectors);
    unsigned tick_ms = parts->options.wide ? WIDE_TICK_MS : TICK_MS;
    parts->loop = loop_create(&(struct loop_setup){kernel, &parts->tracking, parts->targets, parts->runtimes,
                                                   parts->collectors, &parts->outlet, tick_ms, setup->on_tick,
                                                   setup->user, holds_on_breather, &parts->holds},
                              error);
    struct requests *requests = parts->loop ? requests_open(kernel, WAITED_FOR_ENGINE, error) : NULL;
    if (!requests)
        return false;
    parts->holds = (struct holds){parts->loop,     &parts->tracking,  parts->shared,      parts->tracer,
                                  parts->launcher, parts->gatekeeper, parts->probes,      parts->installations,
                                  &parts->outlet,  requests,          parts->options.wide};
    parts->gate_watch = g_unix_fd_add(requests_fd(requests), G_IO_IN, holds_on_gate_requests, &parts->holds);
    return true;
}

bool parts_init(struct parts *parts, const struct parts_setup *setup, GError **error)
{
    const struct engine_options *options = setup->options;
    bool needs_bpf = options->features & ~ENGINE_JIT_ONCE;
    struct registry *registry = registry_create();
    struct tallies *tallies = tallies_create();
    *parts = (struct parts){
        .options = *options,
        .outlet = {.tallies = tallies, .max_backlog = JIT_BACKLOG_BYTES},
        .tracking = {registry, files_create(), jobs_create(registry), tallies, announcer_create(),
                     .follows_forks = options_probe_everyone(options), .hears_changes = needs_bpf},
    };
    if ((needs_bpf && !wire_kernel(parts, error)) || !wire_targets(parts, setup->file_limit, error))
        return false;
    wire_stacks(parts);
    if (needs_bpf)
        wire_probes(parts);
    /* After the probes, which must have a child's inherited code before its runtime announces more. */
    announcer_subscribe(parts->tracking.announcer, runtimes_hear, parts->runtimes);
    return !needs_bpf || wire_loop(parts, setup, error);
}

/* From the top layer down, so that no part outlives one that it uses. */
void parts_deinit(struct parts *parts)
{
    struct tracking *tracking = &parts->tracking;
    if (parts->launcher)
        launcher_discard(parts->launcher);
    g_autoptr(GPtrArray) contexts = registry_contexts(tracking->registry);
    for (size_t i = 0; i < contexts->len; i++)
        processes_remove(tracking, contexts->pdata[i], false);
    g_clear_handle_id(&parts->gate_watch, g_source_remove);
    g_clear_pointer(&parts->holds.gate_requests, requests_close);
    g_clear_pointer(&parts->loop, loop_destroy);
    g_clear_pointer(&parts->collectors, collectors_destroy);
    g_clear_pointer(&parts->gatekeeper, gatekeeper_destroy);
    g_clear_pointer(&parts->probes, probes_destroy);
    g_clear_pointer(&parts->traps, hardware_traps_destroy);
    g_clear_pointer(&parts->installations, installations_destroy);
    g_clear_pointer(&parts->bindings, bindings_destroy);
    g_clear_pointer(&parts->sites, site_table_destroy);
    g_clear_pointer(&parts->stacks, stacks_destroy);
    g_clear_pointer(&parts->runtimes, runtimes_destroy);
    g_clear_pointer(&parts->targets, targets_destroy);
    g_clear_pointer(&parts->launcher, launcher_destroy);
    g_clear_pointer(&parts->tracer, tracer_destroy);
    g_clear_pointer(&parts->watchdog, watchdog_destroy);
    g_clear_pointer(&parts->copy_guard, copy_guard_destroy);
    g_clear_pointer(&parts->gates, loader_gates_destroy);
    g_clear_pointer(&parts->uprobes, uprobe_set_destroy);
    ring_deinit(&parts->control);
    g_clear_pointer(&parts->kernel, kernel_destroy);
    announcer_destroy(tracking->announcer);
    jobs_destroy(tracking->jobs);
    registry_destroy(tracking->registry);
    files_destroy(tracking->files);
    tallies_destroy(tracking->tallies);
    g_clear_error(&parts->outlet.failure);
}
