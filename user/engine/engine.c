#include "engine/engine.h"

#include <glib-unix.h>
#include <sys/resource.h>

#include "attach/event_provider.h"
#include "attach/gate.h"
#include "attach/trap_providers.h"
#include "attach/uprobe_provider.h"
#include "base/clock.h"
#include "base/log.h"
#include "engine/holds.h"
#include "kernel/closer.h"
#include "kernel/counters.h"
#include "safeguard/watchdog.h"
#include "track/files.h"
#include "track/jobs.h"
#include "track/processes.h"

enum {
    TICK_MS = 20,
    WIDE_TICK_MS = 50,
    UPKEEP_MS = 250,
    FILES_AT_START = 112,
    LEAST_BACKLOG_BYTES = 4 << 20,
};

/* No other file sees this. Each part is given only those below it that it needs. */
struct engine {
    struct engine_options options;
    struct outlet outlet;
    struct tracking tracking;
    struct targets *targets;
    struct tracer *tracer;
    struct launcher *launcher;
    struct runtimes *runtimes;
    struct stacks *stacks;

    /* A run that only reads processes has none of these. */
    struct kernel *kernel;
    struct shared_state *shared;
    struct ring control;
    struct uprobe_set *uprobes;
    struct loader_gates *gates;
    struct copy_guard *copy_guard;
    struct watchdog *watchdog;
    struct site_table *sites;
    struct installations *installations;
    struct bindings *bindings;
    struct hardware_traps *traps;
    struct probes *probes;
    struct gatekeeper *gatekeeper;
    struct collectors *collectors;
    struct sample_timer *timer;
    struct loop *loop;
    struct holds holds;
    unsigned gate_watch;

    void (*on_warning)(void *user, const char *text);
    void *warning_user;
    uint64_t counters_seen[COUNTER_COUNT];
    uint64_t missed_events_seen;
    uint64_t last_upkeep_ns;
    uint64_t cut_off_ns; /* set by the endings' thread */
};

void engine_catch_up(struct engine *engine)
{
    if (engine->loop)
        loop_catch_up(engine->loop);
}

static void keep_up(struct engine *engine, uint64_t handled_ns)
{
    uint64_t now_ns = clock_now_ns();
    loop_follow_cpus(engine->loop);
    gatekeeper_upkeep(engine->gatekeeper);
    targets_upkeep(engine->targets);
    probes_upkeep(engine->probes);
    GError *error = NULL;
    /* A command that is loading hears of a wrong probe at the gate, where it can be ended before it does anything. */
    if (!launcher_is_loading(engine->launcher) && !probes_settle(engine->probes, &error))
        outlet_fail(&engine->outlet, error);
    installations_sweep(engine->installations, handled_ns);
    processes_forget_past(&engine->tracking, handled_ns);
    files_sweep(engine->tracking.files, now_ns);
    collectors_bound_stacks(engine->collectors, now_ns);
}

/* Those from before the run has an output wait for it. */
static void pass_on_warnings(struct engine *engine)
{
    if (!engine->outlet.sink && !engine->on_warning)
        return;
    for (char *text; (text = log_take_warning()); g_free(text)) {
        outlet_emit(&engine->outlet,
                    &(struct event){.kind = EVENT_WARNING, .time_ns = clock_now_ns(), .warning = text});
        if (engine->on_warning)
            engine->on_warning(engine->warning_user, text);
    }
}

static void on_tick(void *user, uint64_t handled_ns)
{
    struct engine *engine = user;
    if (engine->options.max_rate)
        probes_detach_too_frequent(engine->probes);
    if (clock_now_ns() - engine->last_upkeep_ns >= (engine->options.wide ? 4 : 1) * UPKEEP_MS * NS_PER_MS) {
        engine->last_upkeep_ns = clock_now_ns();
        keep_up(engine, handled_ns);
    }
    pass_on_warnings(engine);
}

static void on_fork(void *gates, pid_t parent, pid_t child)
{
    loader_gates_inherit(gates, parent, child);
}

static bool wire_kernel(struct engine *engine, GError **error)
{
    struct kernel_request request = options_kernel_request(&engine->options);
    struct kernel *kernel = engine->kernel = kernel_load(&request, error);
    if (!kernel || !ring_init(&engine->control, kernel_map(kernel, "control"), kernel_map_capacity(kernel, "control"),
                              LARGEST_RECORD, error))
        return false;
    engine->shared = kernel_state(kernel);
    engine->shared->heap_period = engine->options.heap_period;
    engine->shared->takes_preemptions =
        (engine->options.features & ENGINE_TIMER) && (engine->options.features & ENGINE_OFF_CPU);
    /* As much may wait for a slow reader as may wait for the engine. */
    engine->outlet.max_backlog = MAX(request.event_ring_size, LEAST_BACKLOG_BYTES);
    log_spool();
    log_keep_warnings();
    engine->uprobes = uprobe_set_create(kernel);
    engine->gates = loader_gates_create(kernel, engine->uprobes);
    engine->copy_guard = copy_guard_create(kernel, engine->uprobes, error);
    if (!engine->copy_guard)
        return false;
    struct watchdog_setup setup = {kernel, engine->uprobes, engine->options.max_rate, on_fork, engine->gates};
    engine->watchdog = watchdog_create(&setup, error);
    if (!engine->watchdog)
        return false;
    if (options_watch_exits(&engine->options) && !kernel_attach_tracepoint(kernel, PROGRAM_TASK_EXIT, error))
        return false;
    if (options_watch_execs(&engine->options) && !kernel_attach_tracepoint(kernel, PROGRAM_TASK_EXEC, error))
        return false;
    return !engine->options.follow || kernel_attach_tracepoint(kernel, PROGRAM_TASK_FORK, error);
}

static void on_command_ended(void *engine)
{
    engine_catch_up(engine);
}

static bool wire_targets(struct engine *engine, uint64_t file_limit, GError **error)
{
    struct hold_table *table = engine->shared ? &engine->shared->holds : NULL;
    struct tracer_setup tracing = {table ? &engine->control : NULL, table, holds_on_held, holds_on_missed,
                                   &engine->holds};
    engine->tracer = tracer_create(&tracing, error);
    if (!engine->tracer)
        return false;
    engine->launcher =
        launcher_create(&(struct launcher_setup){engine->tracer, table, file_limit, on_command_ended, engine});
    engine->targets = targets_create(
        &(struct targets_setup){&engine->tracking, engine->kernel, engine->options.follow, engine->options.wide});
    announcer_subscribe(engine->tracking.announcer, targets_hear, engine->targets);
    return true;
}

static void wire_stacks(struct engine *engine)
{
    unsigned features = engine->options.features;
    struct runtime_setup setup = {
        .registry = engine->tracking.registry,
        .tallies = engine->outlet.tallies,
        .kernel = engine->kernel,
        .uprobes = engine->uprobes,
        .copy_guard = engine->copy_guard,
        .may_have_probes = features & (ENGINE_COUNTS | ENGINE_PROBES),
    };
    engine->runtimes = runtimes_create(features & (ENGINE_JIT | ENGINE_JIT_ONCE) ? &setup : NULL);
    engine->stacks = stacks_create(engine->runtimes, engine->options.source_lines);
}

static void wire_probes(struct engine *engine)
{
    struct tracking *tracking = &engine->tracking;
    bool has_multi = kernel_has_multi(engine->kernel);
    engine->sites = site_table_create(kernel_map(engine->kernel, "sites"), kernel_map(engine->kernel, "hot_hits"),
                                      kernel_map(engine->kernel, "code"));
    engine->installations = installations_create(engine->sites);
    engine->bindings = bindings_create(tracking->registry, kernel_map(engine->kernel, "bindings"));
    engine->probes = probes_create(&(struct probes_setup){engine->shared, engine->installations, engine->launcher,
                                                          tracking->tallies, engine->options.max_rate});
    struct uprobe_provider_setup for_files = {
        .kernel = engine->kernel,
        .registry = tracking->registry,
        .files = tracking->files,
        .targets = engine->targets,
        .launcher = engine->launcher,
        .installations = engine->installations,
        .bindings = engine->bindings,
        .uprobes = engine->uprobes,
        .copy_guard = engine->copy_guard,
        .debuggers = watchdog_debuggers(engine->watchdog),
        .gates = engine->gates,
        .tallies = tracking->tallies,
        .has_multi = has_multi,
        .is_for_everyone = options_probe_everyone(&engine->options),
        .is_wide = engine->options.wide,
    };
    engine->traps = hardware_traps_create(engine->kernel, engine->tracer);
    struct trap_provider_setup for_traps = {
        .registry = tracking->registry,
        .kernel = engine->kernel,
        .runtimes = engine->runtimes,
        .installations = engine->installations,
        .traps = engine->traps,
        .tallies = tracking->tallies,
        .bindings = engine->bindings,
        .launcher = engine->launcher,
        .uprobes = engine->uprobes,
        .copy_guard = engine->copy_guard,
        .debuggers = for_files.debuggers,
        .is_for_everyone = for_files.is_for_everyone,
    };
    struct event_provider_setup for_events = {engine->kernel, tracking->registry, engine->installations,
                                              engine->bindings, engine->tracer};
    probes_add_provider(engine->probes, uprobe_provider_create(&for_files));
    probes_add_provider(engine->probes, jit_provider_create(&for_traps));
    probes_add_provider(engine->probes, watch_provider_create(&for_traps));
    probes_add_provider(engine->probes, python_provider_create(&for_traps));
    probes_add_provider(engine->probes, event_provider_create(&for_events));
    engine->gatekeeper = gatekeeper_create(
        &(struct gatekeeper_setup){tracking, engine->shared, engine->gates, engine->probes, engine->installations,
                                   engine->launcher, engine->runtimes, has_multi, engine->options.wide});
    announcer_subscribe(tracking->announcer, bindings_hear, engine->bindings);
    announcer_subscribe(tracking->announcer, probes_hear, engine->probes);
    announcer_subscribe(tracking->announcer, gatekeeper_hear, engine->gatekeeper);
}

static bool wire_loop(struct engine *engine, GError **error)
{
    struct kernel *kernel = engine->kernel;
    engine->collectors = collectors_create(&(struct collector_setup){
        .outlet = &engine->outlet,
        .registry = engine->tracking.registry,
        .jobs = engine->tracking.jobs,
        .targets = engine->targets,
        .runtimes = engine->runtimes,
        .stacks = engine->stacks,
        .installations = engine->installations,
        .shared = engine->shared,
        .kernel = kernel,
        .interval_ns = engine->options.interval_ns,
        .maps = {kernel_map(kernel, "open_calls"), kernel_map(kernel, "deferred_calls"), kernel_map(kernel, "sleepers"),
                 kernel_map(kernel, "groups"), kernel_map(kernel, "hot_totals"), kernel_map(kernel, "histograms"),
                 kernel_map(kernel, "short_texts"), kernel_map(kernel, "long_texts"), kernel_map(kernel, "named_keys"),
                 kernel_map(kernel, "blocks")},
    });
    announcer_subscribe(engine->tracking.announcer, collectors_hear, engine->collectors);
    unsigned tick_ms = engine->options.wide ? WIDE_TICK_MS : TICK_MS;
    engine->loop = loop_create(&(struct loop_setup){kernel, &engine->tracking, engine->targets, engine->runtimes,
                                                    engine->collectors, &engine->outlet, tick_ms, on_tick, engine},
                               error);
    struct requests *requests = engine->loop ? requests_open(kernel, WAITED_FOR_ENGINE, error) : NULL;
    if (!requests)
        return false;
    engine->holds =
        (struct holds){engine->loop,   &engine->tracking,     engine->shared,  engine->tracer, engine->launcher,
                       engine->probes, engine->installations, &engine->outlet, requests,       engine->options.wide};
    engine->gate_watch = g_unix_fd_add(requests_fd(requests), G_IO_IN, holds_on_gate_requests, &engine->holds);
    return true;
}

/* Each binary, link and perf event is a descriptor. Returns the limit that was in force. */
static uint64_t raise_file_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    return limit.rlim_cur;
}

/* libbpf reports a shortage of descriptors as some other error, so this looks first. */
static bool check_file_limit(GError **error)
{
    struct rlimit limit;
    unsigned least = FILES_AT_START + 4 * perf_cpu_count();
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= least ||
           fail(error, STATUS_RESOURCE_EXHAUSTED, "snag needs at least %u open files; raise the limit with ulimit -n",
                least);
}

struct engine *engine_create(const struct engine_options *options, GError **error)
{
    uint64_t file_limit = raise_file_limit();
    if (!check_file_limit(error) || !proc_check_mount(error))
        return NULL;
    bool needs_bpf = options->features & ~ENGINE_JIT_ONCE;
    struct registry *registry = registry_create();
    struct tallies *tallies = tallies_create();
    auto_ptr(engine) engine = g_new(struct engine, 1);
    *engine = (struct engine){
        .options = *options,
        .outlet = {.tallies = tallies, .max_backlog = LEAST_BACKLOG_BYTES},
        .tracking = {registry, files_create(), jobs_create(registry), tallies, announcer_create(),
                     .follows_forks = options_probe_everyone(options), .hears_changes = needs_bpf},
    };
    if ((needs_bpf && !wire_kernel(engine, error)) || !wire_targets(engine, file_limit, error))
        return NULL;
    wire_stacks(engine);
    if (needs_bpf)
        wire_probes(engine);
    /* After the probes, which must have a child's inherited code before its runtime announces more. */
    announcer_subscribe(engine->tracking.announcer, runtimes_hear, engine->runtimes);
    return !needs_bpf || wire_loop(engine, error) ? g_steal_pointer(&engine) : NULL;
}

static void lift_uprobes(struct engine *engine)
{
    if (engine->shared)
        engine->shared->active = false;
    if (engine->watchdog)
        watchdog_cut_off(engine->watchdog);
}

/* Detaching is slow, and goes on while the output is finished. */
static void stop_observing(struct engine *engine)
{
    lift_uprobes(engine);
    if (engine->copy_guard)
        copy_guard_outlast_probes(engine->copy_guard);
    engine_stop_timer(engine);
    if (engine->kernel)
        kernel_detach_tracepoints(engine->kernel);
    if (engine->probes)
        probes_detach_all(engine->probes);
    if (engine->holds.gate_requests)
        requests_serve(engine->holds.gate_requests, NULL, NULL);
}

/* From the top down. A creation that failed has left some parts out. */
void engine_destroy(struct engine *engine)
{
    struct tracking *tracking = &engine->tracking;
    engine->outlet.sink = NULL;
    stop_observing(engine);
    if (engine->launcher)
        launcher_discard(engine->launcher);
    g_autoptr(GPtrArray) contexts = registry_contexts(tracking->registry);
    for (size_t i = 0; i < contexts->len; i++)
        processes_remove(tracking, contexts->pdata[i], false);
    g_clear_handle_id(&engine->gate_watch, g_source_remove);
    g_clear_pointer(&engine->holds.gate_requests, requests_close);
    g_clear_pointer(&engine->loop, loop_destroy);
    g_clear_pointer(&engine->collectors, collectors_destroy);
    g_clear_pointer(&engine->gatekeeper, gatekeeper_destroy);
    g_clear_pointer(&engine->probes, probes_destroy);
    g_clear_pointer(&engine->traps, hardware_traps_destroy);
    g_clear_pointer(&engine->installations, installations_destroy);
    g_clear_pointer(&engine->bindings, bindings_destroy);
    g_clear_pointer(&engine->sites, site_table_destroy);
    g_clear_pointer(&engine->stacks, stacks_destroy);
    g_clear_pointer(&engine->runtimes, runtimes_destroy);
    g_clear_pointer(&engine->targets, targets_destroy);
    g_clear_pointer(&engine->launcher, launcher_destroy);
    g_clear_pointer(&engine->tracer, tracer_destroy);
    g_clear_pointer(&engine->watchdog, watchdog_destroy);
    g_clear_pointer(&engine->copy_guard, copy_guard_destroy);
    g_clear_pointer(&engine->gates, loader_gates_destroy);
    g_clear_pointer(&engine->uprobes, uprobe_set_destroy);
    ring_deinit(&engine->control);
    g_clear_pointer(&engine->kernel, kernel_destroy);
    announcer_destroy(tracking->announcer);
    jobs_destroy(tracking->jobs);
    registry_destroy(tracking->registry);
    files_destroy(tracking->files);
    tallies_destroy(tracking->tallies);
    g_clear_error(&engine->outlet.failure);
    g_free(engine);
    closer_wait();
}

struct registry *engine_registry(struct engine *engine)
{
    return engine->tracking.registry;
}

struct targets *engine_targets(struct engine *engine)
{
    return engine->targets;
}

struct launcher *engine_launcher(struct engine *engine)
{
    return engine->launcher;
}

struct stacks *engine_stacks(struct engine *engine)
{
    return engine->stacks;
}

struct tracer *engine_tracer(struct engine *engine)
{
    return engine->tracer;
}

struct kernel *engine_kernel(struct engine *engine)
{
    return engine->kernel;
}

struct probes *engine_probes(struct engine *engine)
{
    return engine->probes;
}

struct installations *engine_installations(struct engine *engine)
{
    return engine->installations;
}

pid_t engine_launch(struct engine *engine, const struct launch_request *request, GError **error)
{
    pid_t pid = launcher_spawn(engine->launcher, request, error);
    if (!pid)
        return 0;
    if (!targets_add_process(engine->targets, pid, error)) {
        launcher_discard(engine->launcher);
        return 0;
    }
    launcher_confirm(engine->launcher, registry_find_process(engine->tracking.registry, pid));
    if (engine->shared && !engine->options.wide)
        engine->shared->holds.wait_deadline_ns = HOLD_LAUNCHED_DEADLINE_NS;
    return pid;
}

static void cut_off(void *user)
{
    struct engine *engine = user;
    uint64_t not_yet = 0;
    __atomic_compare_exchange_n(&engine->cut_off_ns, &not_yet, clock_now_ns(), false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    tracer_abandon(engine->tracer);
    lift_uprobes(engine);
}

static void terminate_launched(void *engine)
{
    launcher_terminate(engine_launcher(engine));
}

struct ending_actions engine_ending_actions(struct engine *engine)
{
    return (struct ending_actions){cut_off, terminate_launched, engine};
}

struct breakpoint *engine_add_probe(struct engine *engine, const struct probe_request *request, GError **error)
{
    engine_catch_up(engine);
    struct breakpoint *breakpoint = probes_add(engine->probes, request, error);
    if (breakpoint)
        gatekeeper_review(engine->gatekeeper, true);
    return breakpoint;
}

void engine_remove_probe(struct engine *engine, struct breakpoint *breakpoint)
{
    probes_remove(engine->probes, breakpoint);
    gatekeeper_review(engine->gatekeeper, false);
}

bool engine_check_resolved(struct engine *engine, GError **error)
{
    return !engine->probes || probes_check_resolved(engine->probes, error);
}

const struct summary_event *engine_summary(struct engine *engine)
{
    if (!engine->shared)
        return tallies_summary(engine->outlet.tallies);
    counters_collect(engine->shared, engine->counters_seen, engine->outlet.tallies);
    uint64_t missed = kernel_missed_events(engine->kernel);
    tally_trouble(engine->outlet.tallies,
                  "events of any process that the kernel let pass, as their probe was running on that CPU already",
                  missed - engine->missed_events_seen);
    engine->missed_events_seen = missed;
    return tallies_summary(engine->outlet.tallies);
}

uint64_t engine_missed_stops(const struct engine *engine)
{
    return engine->shared ? counter_value(engine->shared, COUNTER_HOLDS_MISSED) : 0;
}

void engine_set_sink(struct engine *engine, struct event_sink *sink)
{
    if (sink && engine->tracking.observed_since_ns) {
        engine_summary(engine);
        tallies_reset(engine->outlet.tallies);
    }
    engine->outlet.sink = sink;
}

static void flush(struct engine *engine, uint64_t time_ns, enum flush_reason reason)
{
    engine_catch_up(engine);
    if (reason == FLUSH_RUN)
        runtimes_poll(engine->runtimes, true);
    if (engine->collectors)
        collectors_flush(engine->collectors, time_ns, reason);
    pass_on_warnings(engine);
}

void engine_flush(struct engine *engine)
{
    flush(engine, clock_now_ns(), FLUSH_SINK);
}

bool engine_has_room_for_event(struct engine *engine)
{
    return outlet_has_room(&engine->outlet);
}

void engine_observe_jit(struct engine *engine, jit_observer *observer, void *user)
{
    engine_catch_up(engine);
    runtimes_list(engine->runtimes, observer, user);
    if (observer && engine->gatekeeper)
        gatekeeper_review(engine->gatekeeper, false);
}

void engine_observe_warnings(struct engine *engine, void (*observer)(void *user, const char *text), void *user)
{
    engine->on_warning = observer;
    engine->warning_user = user;
}

bool engine_start_timer(struct engine *engine, unsigned hertz, GError **error)
{
    if (engine->timer)
        return fail(error, STATUS_FAILED_PRECONDITION, "the timer is running already");
    engine_catch_up(engine);
    engine->timer = sample_timer_start(engine->kernel, engine->targets, hertz, error);
    return engine->timer;
}

void engine_stop_timer(struct engine *engine)
{
    g_clear_pointer(&engine->timer, sample_timer_stop);
}

bool engine_start(struct engine *engine, GError **error)
{
    bool is_first = !engine->tracking.observed_since_ns;
    pid_t command = launcher_pid(engine->launcher);
    /* In this order, a library is either caught up with here or held at the gate. */
    if (engine->shared)
        engine->shared->active = true;
    engine_catch_up(engine);
    if (is_first)
        engine->tracking.observed_since_ns = clock_now_ns();
    if (is_first && engine->collectors)
        collectors_begin(engine->collectors, engine->tracking.observed_since_ns);
    if (is_first && (engine->options.features & ENGINE_OFF_CPU)) {
        if (!kernel_attach_tracepoint(engine->kernel, PROGRAM_TASK_SWITCH, error))
            return false;
        if (!command)
            collectors_begin_off_cpu(engine->collectors);
    }
    return launcher_release(engine->launcher, engine->gates && loader_gates_is_attached(engine->gates, command), error);
}

uint64_t engine_observed_ns(const struct engine *engine)
{
    return clock_now_ns() - engine->tracking.observed_since_ns;
}

bool engine_is_done(const struct engine *engine)
{
    bool has_targets = engine->options.wide || registry_context_count(engine->tracking.registry);
    return engine->outlet.failure || (!has_targets && !launcher_is_running(engine->launcher));
}

bool engine_finish(struct engine *engine, GError **error)
{
    uint64_t end_ns = __atomic_load_n(&engine->cut_off_ns, __ATOMIC_SEQ_CST) ?: clock_now_ns();
    /* Whether a thread's exit left a gap can be told only while the probes are attached. */
    if (engine->shared && engine->shared->reports_exits) {
        engine->shared->active = false;
        engine_catch_up(engine);
    }
    stop_observing(engine);
    flush(engine, end_ns, FLUSH_RUN);
    if (!engine->outlet.failure)
        return true;
    g_propagate_error(error, g_error_copy(engine->outlet.failure));
    return false;
}
