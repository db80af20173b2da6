#include "engine/engine.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/parts.h"
#include "kernel/closer.h"
#include "kernel/counters.h"
#include "track/files.h"
#include "track/processes.h"

enum {
    UPKEEP_MS = 250,
    FILES_AT_START = 112,
};

struct engine {
    struct parts parts;
    struct sample_timer *timer;
    void (*on_warning)(void *user, const char *text);
    void *warning_user;
    uint64_t counters_seen[COUNTER_COUNT];
    uint64_t missed_events_seen;
    uint64_t last_upkeep_ns;
    uint64_t cut_off_ns; /* set by the endings' thread */
};

void engine_catch_up(struct engine *engine)
{
    if (engine->parts.loop)
        loop_catch_up(engine->parts.loop);
}

static bool are_mappings_known(void *loop, pid_t pid)
{
    return loop_knows_mappings_of(loop, pid);
}

static void keep_up(struct engine *engine, uint64_t handled_ns)
{
    uint64_t now_ns = clock_now_ns();
    loop_follow_cpus(engine->parts.loop);
    gatekeeper_upkeep(engine->parts.gatekeeper, are_mappings_known, engine->parts.loop);
    targets_upkeep(engine->parts.targets);
    probes_upkeep(engine->parts.probes);
    GError *error = NULL;
    /* A command that is loading hears of a wrong probe at the gate, where it can be ended before it does anything. */
    if (!launcher_is_loading(engine->parts.launcher) && !probes_settle(engine->parts.probes, &error))
        outlet_fail(&engine->parts.outlet, error);
    installations_sweep(engine->parts.installations, handled_ns);
    processes_forget_past(&engine->parts.tracking, handled_ns);
    files_sweep(engine->parts.tracking.files, now_ns);
    collectors_bound_stacks(engine->parts.collectors, now_ns);
}

/* Warnings stay queued until the run has a sink or an observer to take them. */
static void pass_on_warnings(struct engine *engine)
{
    if (!engine->parts.outlet.sink && !engine->on_warning)
        return;
    for (char *text; (text = log_take_warning()); g_free(text)) {
        outlet_emit(&engine->parts.outlet,
                    &(struct event){.kind = EVENT_WARNING, .time_ns = clock_now_ns(), .warning = text});
        if (engine->on_warning)
            engine->on_warning(engine->warning_user, text);
    }
}

static void on_tick(void *user, uint64_t handled_ns)
{
    struct engine *engine = user;
    if (engine->parts.options.max_rate)
        probes_detach_too_frequent(engine->parts.probes);
    if (clock_now_ns() - engine->last_upkeep_ns >= (engine->parts.options.wide ? 4 : 1) * UPKEEP_MS * NS_PER_MS) {
        engine->last_upkeep_ns = clock_now_ns();
        keep_up(engine, handled_ns);
    }
    pass_on_warnings(engine);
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
    auto_ptr(engine) engine = g_new0(struct engine, 1);
    struct parts_setup setup = {options, file_limit, on_tick, engine};
    return parts_init(&engine->parts, &setup, error) ? g_steal_pointer(&engine) : NULL;
}

static void lift_uprobes(struct engine *engine)
{
    if (engine->parts.shared)
        engine->parts.shared->active = false;
    if (engine->parts.watchdog)
        watchdog_cut_off(engine->parts.watchdog);
}

/* Detaching is slow, and goes on while the output is finished. */
static void stop_observing(struct engine *engine)
{
    lift_uprobes(engine);
    if (engine->parts.copy_guard)
        copy_guard_outlast_probes(engine->parts.copy_guard);
    engine_stop_timer(engine);
    if (engine->parts.kernel)
        kernel_detach_tracepoints(engine->parts.kernel);
    if (engine->parts.probes)
        probes_detach_all(engine->parts.probes);
    if (engine->parts.holds.gate_requests)
        requests_serve(engine->parts.holds.gate_requests, NULL, NULL);
}

void engine_destroy(struct engine *engine)
{
    engine->parts.outlet.sink = NULL;
    stop_observing(engine);
    parts_deinit(&engine->parts);
    g_free(engine);
    closer_wait();
}

struct registry *engine_registry(struct engine *engine)
{
    return engine->parts.tracking.registry;
}

struct targets *engine_targets(struct engine *engine)
{
    return engine->parts.targets;
}

struct launcher *engine_launcher(struct engine *engine)
{
    return engine->parts.launcher;
}

struct stacks *engine_stacks(struct engine *engine)
{
    return engine->parts.stacks;
}

struct tracer *engine_tracer(struct engine *engine)
{
    return engine->parts.tracer;
}

struct kernel *engine_kernel(struct engine *engine)
{
    return engine->parts.kernel;
}

struct probes *engine_probes(struct engine *engine)
{
    return engine->parts.probes;
}

struct installations *engine_installations(struct engine *engine)
{
    return engine->parts.installations;
}

pid_t engine_launch(struct engine *engine, const struct launch_request *request, GError **error)
{
    pid_t pid = launcher_spawn(engine->parts.launcher, request, error);
    if (!pid)
        return 0;
    if (!request->is_no_target && !targets_add_process(engine->parts.targets, pid, error)) {
        launcher_discard(engine->parts.launcher);
        return 0;
    }
    launcher_confirm(engine->parts.launcher, registry_find_process(engine->parts.tracking.registry, pid));
    if (engine->parts.shared && !engine->parts.options.wide)
        engine->parts.shared->holds.wait_deadline_ns = HOLD_LAUNCHED_DEADLINE_NS;
    return pid;
}

static void cut_off(void *user)
{
    struct engine *engine = user;
    uint64_t not_yet = 0;
    __atomic_compare_exchange_n(&engine->cut_off_ns, &not_yet, clock_now_ns(), false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    tracer_abandon(engine->parts.tracer);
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
    struct breakpoint *breakpoint = probes_add(engine->parts.probes, request, error);
    if (breakpoint)
        gatekeeper_review(engine->parts.gatekeeper, true);
    return breakpoint;
}

void engine_remove_probe(struct engine *engine, struct breakpoint *breakpoint)
{
    probes_remove(engine->parts.probes, breakpoint);
    gatekeeper_review(engine->parts.gatekeeper, false);
}

bool engine_check_resolved(struct engine *engine, GError **error)
{
    return !engine->parts.probes || probes_check_resolved(engine->parts.probes, error);
}

const struct summary_event *engine_summary(struct engine *engine)
{
    if (!engine->parts.shared)
        return tallies_summary(engine->parts.outlet.tallies);
    counters_collect(engine->parts.shared, engine->counters_seen, engine->parts.outlet.tallies);
    uint64_t missed = kernel_missed_events(engine->parts.kernel);
    tally_trouble(engine->parts.outlet.tallies,
                  "events of any process that the kernel let pass, as their probe was running on that CPU already",
                  missed - engine->missed_events_seen);
    engine->missed_events_seen = missed;
    return tallies_summary(engine->parts.outlet.tallies);
}

uint64_t engine_missed_stops(const struct engine *engine)
{
    return engine->parts.shared ? counter_value(engine->parts.shared, COUNTER_HOLDS_MISSED) : 0;
}

void engine_set_sink(struct engine *engine, struct event_sink *sink)
{
    if (sink && engine->parts.tracking.observed_since_ns) {
        engine_summary(engine);
        tallies_reset(engine->parts.outlet.tallies);
    }
    engine->parts.outlet.sink = sink;
}

static void flush(struct engine *engine, uint64_t time_ns, enum flush_reason reason)
{
    engine_catch_up(engine);
    if (reason == FLUSH_RUN)
        runtimes_poll(engine->parts.runtimes, true);
    if (engine->parts.collectors)
        collectors_flush(engine->parts.collectors, time_ns, reason);
    pass_on_warnings(engine);
}

void engine_flush(struct engine *engine)
{
    flush(engine, clock_now_ns(), FLUSH_SINK);
}

bool engine_has_room_for_event(struct engine *engine)
{
    return outlet_has_room(&engine->parts.outlet);
}

void engine_observe_jit(struct engine *engine, jit_observer *observer, void *user)
{
    engine_catch_up(engine);
    runtimes_list(engine->parts.runtimes, observer, user);
    if (observer && engine->parts.gatekeeper)
        gatekeeper_review(engine->parts.gatekeeper, false);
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
    /* A launched command may need a gate, and was not yet known to be loading when it became a target. */
    gatekeeper_review(engine->parts.gatekeeper, false);
    engine->timer = sample_timer_start(engine->parts.kernel, engine->parts.targets, hertz, error);
    return engine->timer;
}

static bool may_have_blocked_threads(const struct engine *engine)
{
    return !launcher_pid(engine->parts.launcher) || engine->parts.options.wide;
}

bool engine_prepare_off_cpu(struct engine *engine, GError **error)
{
    if (may_have_blocked_threads(engine))
        collectors_prepare_off_cpu(engine->parts.collectors);
    return kernel_attach_tracepoint(engine->parts.kernel, PROGRAM_TASK_SWITCH, error);
}

void engine_stop_timer(struct engine *engine)
{
    g_clear_pointer(&engine->timer, sample_timer_stop);
}

bool engine_start(struct engine *engine, GError **error)
{
    bool is_first = !engine->parts.tracking.observed_since_ns;
    pid_t command = launcher_pid(engine->parts.launcher);
    /* Activating comes first, so that a new library is either seen while catching up or held at the loader gate. */
    if (engine->parts.shared)
        engine->parts.shared->active = true;
    engine_catch_up(engine);
    if (is_first)
        engine->parts.tracking.observed_since_ns = clock_now_ns();
    if (is_first && engine->parts.collectors)
        collectors_begin(engine->parts.collectors, engine->parts.tracking.observed_since_ns);
    if (is_first && (engine->parts.options.features & ENGINE_OFF_CPU) && may_have_blocked_threads(engine))
        collectors_begin_off_cpu(engine->parts.collectors);
    return launcher_release(engine->parts.launcher,
                            engine->parts.gates && loader_gates_is_attached(engine->parts.gates, command), error);
}

uint64_t engine_observed_ns(const struct engine *engine)
{
    return clock_now_ns() - engine->parts.tracking.observed_since_ns;
}

bool engine_is_done(const struct engine *engine)
{
    bool has_targets = engine->parts.options.wide || registry_context_count(engine->parts.tracking.registry);
    return engine->parts.outlet.failure || (!has_targets && !launcher_is_running(engine->parts.launcher));
}

bool engine_finish(struct engine *engine, GError **error)
{
    uint64_t end_ns = __atomic_load_n(&engine->cut_off_ns, __ATOMIC_SEQ_CST) ?: clock_now_ns();
    /* Whether a thread's exit left a gap can be told only while the probes are attached. */
    if (engine->parts.shared && engine->parts.shared->reports_exits) {
        engine->parts.shared->active = false;
        engine_catch_up(engine);
    }
    stop_observing(engine);
    flush(engine, end_ns, FLUSH_RUN);
    if (!engine->parts.outlet.failure)
        return true;
    g_propagate_error(error, g_error_copy(engine->parts.outlet.failure));
    return false;
}
