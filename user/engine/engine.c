#include "engine/internal.h"

#include <glib-unix.h>
#include <sched.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/calls.h"
#include "engine/closer.h"
#include "engine/copy_guard.h"
#include "engine/files.h"
#include "engine/gate.h"
#include "engine/jit_watch.h"
#include "engine/jobs.h"
#include "engine/launch.h"
#include "engine/loader_gates.h"
#include "engine/records.h"
#include "engine/requests.h"
#include "engine/sleepers.h"
#include "engine/stacks.h"
#include "engine/tallies.h"
#include "engine/targets.h"
#include "engine/totals.h"
#include "engine/tracer.h"
#include "engine/watchdog.h"

enum {
    TICK_MS = 20,
    WIDE_TICK_MS = 50,
    UPKEEP_MS = 250,
    FILES_AT_START = 64,
    /* How long to wait for a thread that was preempted while it wrote a record. */
    WRITER_PATIENCE_MS = 200,
    LARGEST_RECORD = MAX_STACK_BYTES + (256 << 10),
    MAX_RING_BYTES = 1 << 30,
    LEAST_BACKLOG_BYTES = 4 << 20,
};

void engine_fail(struct engine *engine, GError *error)
{
    if (engine->failure)
        g_error_free(error);
    else
        engine->failure = error;
}

static void give_up_sink(struct engine *engine, GError *error)
{
    engine->sink = NULL;
    engine_fail(engine, error);
}

/* As much may wait for a slow reader as may wait for the engine. */
bool engine_has_room_for_event(struct engine *engine)
{
    if (!engine->sink || sink_backlog(engine->sink) < MAX(engine->events.size, LEAST_BACKLOG_BYTES))
        return true;
    tally_unread_event(engine);
    return false;
}

void engine_emit(struct engine *engine, const struct event *event)
{
    GError *error = NULL;
    if (event->kind == EVENT_CALL || event->kind == EVENT_RETURN || event->kind == EVENT_SAMPLE) {
        if (!engine_has_room_for_event(engine))
            return;
        tally_events(engine, 1);
    }
    if (engine->sink && !engine->sink->write(engine->sink, event, &error))
        give_up_sink(engine, error);
}

/* Brings the registry to how things stood at a time. */
static void advance(struct engine *engine, uint64_t time_ns)
{
    for (struct change *change; (change = sideband_take(engine->sideband, time_ns)); g_free(change)) {
        engine->applied_ns = change->time_ns;
        processes_apply(engine, change);
    }
}

/* Returns false if an older record may still be behind one that is being written. */
static bool handle_records(struct engine *engine, uint64_t until_ns)
{
    size_t size;
    const struct record *record;
    for (; (record = ring_peek(&engine->events, &size)) && record->time_ns <= until_ns; ring_consume(&engine->events)) {
        advance(engine, record->time_ns);
        records_handle(engine, record);
    }
    return record || engine->events.position == engine->events.limit;
}

/* Changes are read after the time is taken, so each record meets all the changes that came before it. */
static void drain(struct engine *engine, uint64_t patience_ns)
{
    if (engine->draining || !engine->programs)
        return;
    engine->draining = true;
    uint64_t now_ns = clock_now_ns(), lost = 0;
    engine->must_rescan |= sideband_read(engine->sideband, &lost);
    tally_trouble(engine, "process changes lost, and made up for from /proc", lost);
    if (engine->jit)
        jit_watch_poll(engine->jit);
    bool is_complete;
    while (!(is_complete = handle_records(engine, now_ns)) && clock_now_ns() - now_ns < patience_ns)
        sched_yield();
    if (is_complete || patience_ns) {
        advance(engine, now_ns);
        engine->drained_ns = now_ns;
        if (engine->must_rescan)
            processes_rescan(engine);
        engine->must_rescan = false;
    }
    engine->draining = false;
}

void engine_catch_up(struct engine *engine)
{
    drain(engine, WRITER_PATIENCE_MS * NS_PER_MS);
}

static bool is_target(void *engine, pid_t pid)
{
    return registry_find_process(engine_registry(engine), pid);
}

static void keep_up(struct engine *engine, uint64_t now_ns)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        struct context *context = contexts->pdata[i];
        struct process *process = context->state;
        /* A record can be a little older than the one before it, so the last second is kept. */
        region_map_prune(context->mappings, engine->drained_ns - MIN(engine->drained_ns, NS_PER_SECOND));
        region_map_prune(context->generated, engine->drained_ns - MIN(engine->drained_ns, NS_PER_SECOND));
        if (process->has_stray_children && !closer_is_busy()) {
            process->has_stray_children = false;
            uprobe_set_free_children(engine->uprobes, context->pid);
        }
        gate_upkeep(engine, context);
    }
    loader_gates_sweep(engine->gates, is_target, engine);
    targets_upkeep(engine);
    /* A command that is loading hears of a wrong probe at the gate, where it can be ended before it does anything. */
    if (!launch_is_loading(engine))
        probes_settle(engine);
    registry_prune_jobs(engine->registry);
    files_sweep(engine->files, now_ns);
    stacks_bound_memory(engine, now_ns);
}

static gboolean on_tick(void *user)
{
    struct engine *engine = user;
    drain(engine, 0);
    uint64_t now_ns = clock_now_ns();
    if (engine->options.max_rate)
        probes_detach_too_frequent(engine);
    if (now_ns - engine->last_upkeep_ns >= (engine->options.wide ? 4 : 1) * UPKEEP_MS * NS_PER_MS) {
        engine->last_upkeep_ns = now_ns;
        keep_up(engine, now_ns);
    }
    GError *error = NULL;
    uint64_t complete_ns = MIN(engine->drained_ns, engine->jit ? jit_watch_oldest_sample(engine->jit) : UINT64_MAX);
    if (engine->sink && engine->sink->flush && !engine->sink->flush(engine->sink, complete_ns, &error))
        give_up_sink(engine, error);
    return G_SOURCE_CONTINUE;
}

static gboolean on_wake_up(int epoll_fd, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    ring_acknowledge_wake_up(epoll_fd);
    return on_tick(user);
}

static void serve_gate_request(void *engine, const struct request *request)
{
    gate_serve(engine, (pid_t)request->pid);
}

static gboolean on_gate_requests(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    struct engine *engine = user;
    requests_serve(engine->gate_requests, serve_gate_request, engine);
    return G_SOURCE_CONTINUE;
}

static void on_fork(void *gates, pid_t parent, pid_t child)
{
    loader_gates_inherit(gates, parent, child);
}

static void on_held(void *user, const struct record *record)
{
    struct engine *engine = user;
    if (!record->site) {
        gate_serve(engine, (pid_t)record->thread.pid);
        tracer_release(engine->tracer, (pid_t)record->thread.tid);
        return;
    }
    engine_catch_up(engine);
    struct placement *placement;
    struct engine_stop stop = {.site = site_table_find(engine->sites, record->site, &placement),
                               .invocation = registry_find_thread(engine->registry, record->thread.tid),
                               .record = record};
    if (stop.site && !stop.invocation && !registry_find_process(engine->registry, record->thread.pid) &&
        engine->options.wide && processes_adopt(engine, record->thread.pid, NULL))
        stop.invocation = registry_find_thread(engine->registry, record->thread.tid);
    if (!stop.site || !stop.invocation || !placement->probe->request.on_stop) {
        tracer_release(engine->tracer, record->thread.tid);
        return;
    }
    stop.breakpoint = &placement->probe->breakpoint;
    placement->probe->request.on_stop(placement->probe->request.user, &stop);
}

static void on_missed(void *user, const struct record *record, const GError *why)
{
    if (!record->site) {
        gate_missed(user, record, why);
        return;
    }
    log_warning("%s", why->message);
    tally_missed_stop(user, why);
}

/* Samples bring whole stacks, and must outlast the reading of a debug file. Wide runs sample ten times slower. */
static size_t event_ring_size(const struct engine_options *options)
{
    size_t wanted = options->buffer_size;
    if (!wanted && (options->features & (ENGINE_TIMER | ENGINE_OFF_CPU)))
        wanted = options->wide ? MAX(16, 2 * perf_cpu_count()) << 20 : 64 << 20;
    else if (!wanted && (options->features & ENGINE_PROBES))
        wanted = 32 << 20;
    else if (!wanted)
        wanted = 256 << 10;
    return (size_t)1 << g_bit_storage(CLAMP(wanted, CPU_PAGE_SIZE, MAX_RING_BYTES) - 1);
}

static unsigned programs_needed(const struct engine_options *options)
{
    unsigned features = options->features;
    bool has_uprobes = features & (ENGINE_COUNTS | ENGINE_PROBES), has_gate = has_uprobes && !options->wide;
    return !!(features & ENGINE_COUNTS) << PROGRAM_COUNT | !!(features & ENGINE_PROBES) << PROGRAM_PROBE |
           !!(features & ENGINE_HISTOGRAMS) << PROGRAM_TIME_CALL | has_gate << PROGRAM_GATE | has_gate << PROGRAM_LOOK |
           has_uprobes << PROGRAM_COPY_GUARD | !!(features & ENGINE_TIMER) << PROGRAM_TIMER |
           !!(features & ENGINE_OFF_CPU) << PROGRAM_TASK_SWITCH | options->follow << PROGRAM_TASK_FORK |
           options->follow << PROGRAM_TASK_EXIT;
}

static bool map_ring(struct engine *engine, struct ring *ring, const char *name, GError **error)
{
    return ring_init(ring, programs_map_fd(engine->programs, name), programs_map_capacity(engine->programs, name),
                     LARGEST_RECORD, error);
}

static bool prepare_uprobes(struct engine *engine, GError **error)
{
    engine->uprobes = uprobe_set_create(engine->programs);
    engine->gates = loader_gates_create(engine->programs, engine->uprobes);
    engine->copy_guard = copy_guard_create(engine->programs, engine->uprobes);
    if (!(engine->gate_requests = requests_open(engine->programs, WAITED_FOR_ENGINE, error)))
        return false;
    engine->gate_watch = g_unix_fd_add(requests_fd(engine->gate_requests), G_IO_IN, on_gate_requests, engine);
    struct watchdog_setup setup = {engine->programs, engine->uprobes, engine->options.max_rate, on_fork, engine->gates};
    return (engine->watchdog = watchdog_create(&setup, error));
}

static bool load(struct engine *engine, GError **error)
{
    const struct engine_options *options = &engine->options;
    struct programs_request request = {programs_needed(options), event_ring_size(options), options->wide};
    if (!(engine->programs = programs_load(&request, error)) || !map_ring(engine, &engine->events, "events", error) ||
        !map_ring(engine, &engine->control, "control", error) ||
        (engine->wake_up_fd = ring_open_wake_ups(&engine->events, error)) < 0)
        return false;
    engine->shared = programs_state(engine->programs);
    log_spool();
    if (!prepare_uprobes(engine, error) ||
        !(engine->sideband = sideband_create(options->follow, on_tick, engine, error)))
        return false;
    engine->tick = g_timeout_add(options->wide ? WIDE_TICK_MS : TICK_MS, on_tick, engine);
    engine->events_watch = g_unix_fd_add(engine->wake_up_fd, G_IO_IN, on_wake_up, engine);
    return !options->follow || (programs_attach_tracepoint(engine->programs, PROGRAM_TASK_EXIT, error) &&
                                programs_attach_tracepoint(engine->programs, PROGRAM_TASK_FORK, error));
}

static bool start_tracer(struct engine *engine, GError **error)
{
    struct tracer_setup setup = {.on_held = on_held, .on_missed = on_missed, .user = engine};
    if (engine->programs) {
        setup.control = &engine->control;
        setup.holds = &engine->shared->holds;
    }
    return (engine->tracer = tracer_create(&setup, error));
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
    auto_ptr(engine) engine = g_new(struct engine, 1);
    *engine = (struct engine){
        .options = *options,
        .inherited_file_limit = raise_file_limit(),
        .registry = registry_create(),
        .files = files_create(),
        .targets = targets_create(),
        .stacks = stacks_create(),
        .probes = probes_create(),
        .sites = site_table_create(),
        .calls = calls_create(),
        .sleepers = sleepers_create(),
        .tallies = tallies_create(),
        .jobs = jobs_create(),
        .wake_up_fd = -1,
    };
    bool needs_bpf = options->features & ~ENGINE_JIT_ONCE;
    if (!check_file_limit(error) || !proc_check_mount(error) || (needs_bpf && !load(engine, error)) ||
        !start_tracer(engine, error))
        return NULL;
    if (options->features & (ENGINE_JIT | ENGINE_JIT_ONCE))
        engine->jit = jit_watch_create(engine);
    return g_steal_pointer(&engine);
}

static void lift_uprobes(struct engine *engine)
{
    if (engine->shared)
        engine->shared->active = false;
    if (engine->watchdog)
        watchdog_cut_off(engine->watchdog);
}

static void cut_off(void *user)
{
    struct engine *engine = user;
    tracer_abandon(engine->tracer);
    lift_uprobes(engine);
}

static void terminate_launched(void *engine)
{
    engine_terminate_launched(engine);
}

struct ending_actions engine_ending_actions(struct engine *engine)
{
    return (struct ending_actions){cut_off, terminate_launched, engine};
}

/* Detaching is slow, and goes on while the output is finished. */
static void stop_observing(struct engine *engine)
{
    lift_uprobes(engine);
    engine_stop_timer(engine);
    if (engine->programs)
        programs_detach_tracepoints(engine->programs);
    probes_detach_all(engine);
    if (engine->gate_requests)
        requests_serve(engine->gate_requests, NULL, NULL);
}

void engine_destroy(struct engine *engine)
{
    engine->sink = NULL;
    stop_observing(engine);
    launch_abort(engine);
    g_clear_handle_id(&engine->tick, g_source_remove);
    g_clear_handle_id(&engine->events_watch, g_source_remove);
    g_clear_handle_id(&engine->gate_watch, g_source_remove);
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++)
        processes_remove(engine, contexts->pdata[i], false);
    probes_destroy(engine);
    g_clear_pointer(&engine->jit, jit_watch_destroy);
    g_clear_pointer(&engine->tracer, tracer_destroy);
    g_clear_pointer(&engine->watchdog, watchdog_destroy);
    g_clear_pointer(&engine->copy_guard, copy_guard_destroy);
    g_clear_pointer(&engine->gate_requests, requests_close);
    g_clear_pointer(&engine->gates, loader_gates_destroy);
    g_clear_pointer(&engine->uprobes, uprobe_set_destroy);
    g_clear_pointer(&engine->launch, launch_destroy);
    targets_destroy(engine->targets);
    g_clear_pointer(&engine->sideband, sideband_destroy);
    fd_clear(&engine->wake_up_fd);
    ring_deinit(&engine->events);
    ring_deinit(&engine->control);
    g_clear_pointer(&engine->programs, programs_destroy);
    jobs_destroy(engine->jobs);
    tallies_destroy(engine->tallies);
    sleepers_destroy(engine->sleepers);
    calls_destroy(engine->calls);
    site_table_destroy(engine->sites);
    stacks_destroy(engine->stacks);
    registry_destroy(engine->registry);
    files_destroy(engine->files);
    arena_deinit(&engine->event_arena);
    g_clear_error(&engine->failure);
    g_free(engine);
    closer_wait();
}

struct registry *engine_registry(struct engine *engine)
{
    return engine->registry;
}

struct tracer *engine_tracer(struct engine *engine)
{
    return engine->tracer;
}

void engine_set_sink(struct engine *engine, struct event_sink *sink)
{
    if (engine->jit)
        jit_watch_release_samples(engine->jit);
    if (sink && engine->started)
        tallies_reset(engine);
    engine->sink = sink;
}

bool engine_start(struct engine *engine, GError **error)
{
    bool is_first = !engine->started;
    /* In this order, a library is either caught up with here or held at the gate. */
    if (engine->shared)
        engine->shared->active = true;
    engine_catch_up(engine);
    engine->started = true;
    if (is_first && (engine->options.features & ENGINE_OFF_CPU)) {
        if (!programs_attach_tracepoint(engine->programs, PROGRAM_TASK_SWITCH, error))
            return false;
        if (!engine->launch)
            sleepers_begin(engine);
    }
    return launch_release(engine, error);
}

bool engine_is_done(const struct engine *engine)
{
    return engine->failure || (!engine->options.wide && !registry_context_count(engine->registry) &&
                               (!engine->launch || launch_has_ended(engine->launch)));
}

bool engine_finish(struct engine *engine, GError **error)
{
    uint64_t end_ns = clock_now_ns();
    /* Whether a thread's exit left a gap can be told only while the probes are attached. */
    if (engine->shared && engine->shared->reports_exits) {
        engine->shared->active = false;
        engine_catch_up(engine);
    }
    stop_observing(engine);
    engine_catch_up(engine);
    if (engine->jit)
        jit_watch_finish(engine->jit);
    sleepers_report(engine, end_ns);
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++)
        calls_end_context(engine, contexts->pdata[i], false);
    totals_emit(engine);
    if (!engine->failure)
        return true;
    g_propagate_error(error, g_error_copy(engine->failure));
    return false;
}
