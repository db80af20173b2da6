#include "safeguard/watchdog.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/urgent_thread.h"
#include "kernel/requests.h"
#include "safeguard/debuggers.h"

enum {
    TICK_MS = 20
};

struct rate {
    uint64_t second_began_ns, fired_before;
};

struct watchdog {
    struct watchdog_setup setup;
    struct shared_state *shared;
    struct requests *requests;
    struct debuggers *debuggers;
    GThread *thread;
    int leave_fd;
    _Atomic bool is_cut_off;
    struct rate rates[MAX_PROBES];
};

static bool allows(void *user, const struct uprobes_request *request)
{
    struct watchdog *watchdog = user;
    /* Lifting many probes takes a while, in which their traps can still be copied. */
    bool is_cut_off = watchdog->is_cut_off && request->program != PROGRAM_COPY_GUARD;
    return !is_cut_off && !watchdog->shared->probes[request->probe_index].is_too_frequent &&
           debuggers_allow(watchdog->debuggers, request);
}

/* Returns whether a probe has just passed the limit. */
static bool limit_rates(struct watchdog *watchdog)
{
    uint64_t now_ns = clock_now_ns();
    bool is_passed = false;
    for (size_t i = 1; i < MAX_PROBES; i++) {
        struct probe_entry *probe = &watchdog->shared->probes[i];
        struct rate *rate = &watchdog->rates[i];
        if (probe->action == ACTION_NONE)
            continue;
        uint64_t fired = __atomic_load_n(&probe->fired, __ATOMIC_RELAXED);
        if (fired > rate->fired_before + watchdog->setup.max_rate) {
            probe->action = ACTION_NONE;
            probe->is_too_frequent = is_passed = true;
        }
        if (now_ns - rate->second_began_ns >= NS_PER_SECOND)
            *rate = (struct rate){now_ns, fired};
    }
    return is_passed;
}

static void serve(void *user, const struct request *request)
{
    struct watchdog *watchdog = user;
    if (request->kind == REQUEST_GATE)
        watchdog->setup.on_fork(watchdog->setup.user, (pid_t)request->value, (pid_t)request->pid);
    else if (debuggers_look_at(watchdog->debuggers, (pid_t)request->pid))
        uprobe_set_review(watchdog->setup.uprobes);
}

static void *run(void *user)
{
    struct watchdog *watchdog = user;
    struct pollfd fds[] = {{watchdog->leave_fd, POLLIN, 0},
                           {requests_fd(watchdog->requests), POLLIN, 0},
                           {uprobe_set_rewrites_fd(watchdog->setup.uprobes), POLLIN, 0}};
    thread_make_urgent();
    for (uint64_t tick_ns = 0; !fds[0].revents;) {
        poll(fds, G_N_ELEMENTS(fds), TICK_MS);
        if (fds[2].revents)
            uprobe_set_lift_rewritten(watchdog->setup.uprobes);
        requests_serve(watchdog->requests, serve, watchdog);
        if (clock_now_ns() < tick_ns)
            continue;
        tick_ns = clock_now_ns() + TICK_MS * NS_PER_MS / 2;
        bool has_news = watchdog->setup.max_rate && limit_rates(watchdog);
        has_news |= debuggers_poll(watchdog->debuggers);
        if (has_news)
            uprobe_set_review(watchdog->setup.uprobes);
    }
    return NULL;
}

struct watchdog *watchdog_create(const struct watchdog_setup *setup, GError **error)
{
    auto_fd leave_fd = eventfd(0, EFD_CLOEXEC);
    if (leave_fd < 0) {
        error_set_errno(error, "cannot create the watchdog");
        return NULL;
    }
    struct requests *requests = requests_open(setup->kernel, WAITED_FOR_WATCHDOG, error);
    if (!requests)
        return NULL;
    struct watchdog *watchdog = g_new0(struct watchdog, 1);
    watchdog->setup = *setup;
    watchdog->shared = kernel_state(setup->kernel);
    watchdog->requests = requests;
    watchdog->debuggers = debuggers_create(&watchdog->shared->counters[COUNTER_DEBUGGER_GAPS]);
    watchdog->leave_fd = g_steal_fd(&leave_fd);
    watchdog->shared->measures_rates = setup->max_rate > 0;
    uprobe_set_follow_rule(setup->uprobes, allows, watchdog);
    watchdog->thread = g_thread_new("snag-watchdog", run, watchdog);
    return watchdog;
}

void watchdog_destroy(struct watchdog *watchdog)
{
    eventfd_write(watchdog->leave_fd, 1);
    g_thread_join(watchdog->thread);
    uprobe_set_follow_rule(watchdog->setup.uprobes, NULL, NULL);
    debuggers_destroy(watchdog->debuggers);
    requests_close(watchdog->requests);
    close(watchdog->leave_fd);
    g_free(watchdog);
}

void watchdog_cut_off(struct watchdog *watchdog)
{
    watchdog->is_cut_off = true;
    uprobe_set_review(watchdog->setup.uprobes);
}

struct debuggers *watchdog_debuggers(struct watchdog *watchdog)
{
    return watchdog->debuggers;
}
