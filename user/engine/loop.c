#include "engine/loop.h"

#include <glib-unix.h>
#include <sched.h>

#include "base/clock.h"
#include "kernel/ring.h"
#include "track/cpus.h"
#include "track/processes.h"

/* How long to wait for a thread that was preempted while it wrote a record. */
#define WRITER_PATIENCE_NS (200 * NS_PER_MS)

enum {
    RECORDS_BETWEEN_BREATHERS = 256
};

struct loop {
    struct loop_setup setup;
    struct ring events;
    struct sideband *sideband;
    struct cpus *cpus;
    int wake_up_fd;
    unsigned tick, events_watch, record_count;
    bool is_draining, must_rescan;
    uint64_t handled_ns;
    uint64_t interval_began_ns; /* the last end of one of the sink's intervals that has been passed */
};

/* Brings the registry to how things stood at a time. */
static void advance(struct loop *loop, uint64_t time_ns)
{
    for (struct change *change; (change = sideband_take(loop->sideband, time_ns)); g_free(change))
        targets_apply(loop->setup.targets, change);
}

/*
 * Naming a record can take long, while a runtime that has been loaded since then waits to be recognised. A mapping
 * in a free place changes nothing for the records before it.
 */
static void map_ahead(struct loop *loop, uint64_t until_ns)
{
    for (const struct change *next;
         (next = sideband_peek(loop->sideband)) && next->kind == CHANGE_MAPPING && next->time_ns <= until_ns;) {
        const struct context *context = registry_find_process(loop->setup.tracking->registry, next->pid);
        g_autoptr(GArray) there =
            context ? region_map_list(context->mappings, next->mapping.start, next->mapping.end) : NULL;
        if (!there || there->len)
            return;
        advance(loop, next->time_ns);
    }
}

/* A record can be the first sign of a process: one that has joined a cgroup, or whose fork was lost. */
static struct context *context_of(struct tracking *tracking, const struct record *record)
{
    struct context *context = registry_find_process(tracking->registry, record->thread.pid);
    bool runs_user_code = record->site || (record->flags & (RECORD_HAS_USER_STACK | RECORD_RUNS_USER_CODE));
    if (context || !runs_user_code || !tracking->follows_forks)
        return context;
    return processes_adopt(tracking, record->thread.pid, NULL);
}

static void handle(struct loop *loop, const struct record *record)
{
    struct tracking *tracking = loop->setup.tracking;
    if (record->kind == RECORD_THREAD_EXIT)
        announce(tracking->announcer, (struct announcement){PROCESS_THREAD_EXITING, record->thread.pid,
                                                            record->thread.tid, .time_ns = record->time_ns});
    else if (record->kind == RECORD_OBJECT)
        runtimes_learn(loop->setup.runtimes, context_of(tracking, record), record);
    else
        collectors_take(loop->setup.collectors, context_of(tracking, record), record);
}

/* Returns false if an older record may still be behind one that is being written. */
static bool handle_records(struct loop *loop, uint64_t until_ns)
{
    size_t size;
    const struct record *record;
    for (; (record = ring_peek(&loop->events, &size)) && record->time_ns <= until_ns; ring_consume(&loop->events)) {
        advance(loop, record->time_ns);
        map_ahead(loop, until_ns);
        handle(loop, record);
        if (++loop->record_count % RECORDS_BETWEEN_BREATHERS == 0)
            loop->setup.on_breather(loop->setup.breather_user);
    }
    return record || loop->events.position == loop->events.limit;
}

/* Waits up to `patience_ns` for a record that is still being written. If that is 0, it returns false at such a one. */
static bool handle_until(struct loop *loop, uint64_t until_ns, uint64_t patience_ns)
{
    uint64_t deadline_ns = clock_now_ns() + patience_ns;
    while (!handle_records(loop, until_ns)) {
        if (!patience_ns)
            return false;
        if (clock_now_ns() >= deadline_ns)
            break;
        sched_yield();
    }
    advance(loop, until_ns);
    loop->handled_ns = until_ns;
    return true;
}

/* The collectors are flushed at the last instant of each interval, so that what they cut off falls inside it. */
static bool close_intervals(struct loop *loop, uint64_t now_ns, uint64_t patience_ns)
{
    for (uint64_t end_ns; (end_ns = outlet_interval_end(loop->setup.outlet, loop->interval_began_ns)) <= now_ns;) {
        if (!handle_until(loop, end_ns - 1, patience_ns))
            return false;
        collectors_flush(loop->setup.collectors, end_ns - 1, FLUSH_INTERVAL);
        loop->interval_began_ns = end_ns;
    }
    return true;
}

static void read_changes(struct loop *loop)
{
    uint64_t lost = 0;
    loop->must_rescan |= sideband_read(loop->sideband, &lost);
    tally_trouble(loop->setup.outlet->tallies, "process changes lost, and made up for from /proc", lost);
}

bool loop_knows_mappings_of(struct loop *loop, pid_t pid)
{
    read_changes(loop);
    return !loop->must_rescan && registry_find_process(loop->setup.tracking->registry, pid) &&
           !sideband_has_mappings_of(loop->sideband, pid);
}

/* Changes are read after the time is taken, so each record meets all the changes that came before it. */
static void drain(struct loop *loop, uint64_t patience_ns)
{
    if (loop->is_draining)
        return;
    loop->is_draining = true;
    uint64_t now_ns = clock_now_ns();
    read_changes(loop);
    runtimes_poll(loop->setup.runtimes, false);
    bool is_complete = close_intervals(loop, now_ns, patience_ns) && handle_until(loop, now_ns, patience_ns);
    if (is_complete && loop->must_rescan) {
        targets_rescan(loop->setup.targets);
        loop->must_rescan = false;
    }
    collectors_tick(loop->setup.collectors, loop->handled_ns);
    loop->is_draining = false;
}

void loop_catch_up(struct loop *loop)
{
    drain(loop, WRITER_PATIENCE_NS);
}

void loop_follow_cpus(struct loop *loop)
{
    if (!cpus_have_changed(loop->cpus))
        return;
    GError *error = NULL;
    if (!sideband_open_rings(loop->sideband, &error) || !targets_cover_cpus_anew(loop->setup.targets, &error))
        outlet_fail(loop->setup.outlet, error);
    loop->must_rescan = true;
    tally_trouble(loop->setup.outlet->tallies, "changes of the CPUs; a new one is not sampled until snag has noticed",
                  1);
}

static gboolean on_tick(void *user)
{
    struct loop *loop = user;
    drain(loop, 0);
    loop->setup.on_tick(loop->setup.user, loop->handled_ns);
    uint64_t held_ns = collectors_oldest_held(loop->setup.collectors);
    outlet_flush(loop->setup.outlet, MIN(loop->handled_ns, held_ns));
    return G_SOURCE_CONTINUE;
}

static gboolean on_wake_up(int epoll_fd, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    ring_acknowledge_wake_up(epoll_fd);
    return on_tick(user);
}

static bool open_rings(struct loop *loop, GError **error)
{
    struct kernel *kernel = loop->setup.kernel;
    if (!ring_init(&loop->events, kernel_map(kernel, "events"), kernel_map_capacity(kernel, "events"), LARGEST_RECORD,
                   error))
        return false;
    loop->wake_up_fd = ring_open_wake_ups(&loop->events, error);
    if (loop->wake_up_fd < 0)
        return false;
    loop->sideband = sideband_create(targets_are_followed(loop->setup.targets), on_tick, loop, error);
    return loop->sideband && targets_add_group(loop->setup.targets, sideband_sources(loop->sideband), error);
}

struct loop *loop_create(const struct loop_setup *setup, GError **error)
{
    struct loop *loop = g_new(struct loop, 1);
    *loop = (struct loop){.setup = *setup, .cpus = cpus_create(), .wake_up_fd = -1};
    if (!open_rings(loop, error)) {
        loop_destroy(loop);
        return NULL;
    }
    loop->tick = g_timeout_add(setup->tick_ms, on_tick, loop);
    loop->events_watch = g_unix_fd_add(loop->wake_up_fd, G_IO_IN, on_wake_up, loop);
    return loop;
}

void loop_destroy(struct loop *loop)
{
    g_clear_handle_id(&loop->tick, g_source_remove);
    g_clear_handle_id(&loop->events_watch, g_source_remove);
    if (loop->sideband) {
        targets_remove_group(loop->setup.targets, sideband_sources(loop->sideband));
        sideband_destroy(loop->sideband);
    }
    fd_clear(&loop->wake_up_fd);
    ring_deinit(&loop->events);
    cpus_destroy(loop->cpus);
    g_free(loop);
}
