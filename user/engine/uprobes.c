#include "engine/uprobes.h"

#include <bpf/bpf.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/perf_group.h"
#include "engine/uprobe_multi.h"
#include "proc/proc.h"

enum {
    KERNEL_ENOTSUPP = 524,
    CLOSING_THREADS = 32,
    MAX_ANCHORS = 64,
    /* The layout of the uprobe PMU's config word. */
    PERF_UPROBE_AT_RETURN = 1,
    PERF_UPROBE_SEMAPHORE_SHIFT = 32,
};

/* A thread that has perf events. They serve its whole process for as long as it lives. */
struct anchor {
    pid_t tid;
    uint64_t since_ns; /* NEVER once it has exited */
};
#define NEVER UINT64_MAX

struct uprobes {
    struct programs *programs;
    struct uprobes_request request;
    char path[32];
    bool is_multi;
    GArray *fds;
    GArray *anchors; /* struct anchor: the main thread, and others only for want of it */
};

/* Each close waits for a grace period, and those that wait side by side share it. */
static GThreadPool *closers;
static int closes_pending;

static void close_now(void *fd_plus_one, void *unused G_GNUC_UNUSED)
{
    close(GPOINTER_TO_INT(fd_plus_one) - 1);
    g_atomic_int_add(&closes_pending, -1);
}

static void close_later(int fd)
{
    if (!closers)
        closers = g_thread_pool_new(close_now, NULL, CLOSING_THREADS, FALSE, NULL);
    g_atomic_int_inc(&closes_pending);
    g_thread_pool_push(closers, GINT_TO_POINTER(fd + 1), NULL);
}

bool uprobes_are_detaching(void)
{
    return g_atomic_int_get(&closes_pending) > 0;
}

void uprobes_wait_until_detached(void)
{
    if (closers)
        g_thread_pool_free(g_steal_pointer(&closers), FALSE, TRUE);
}

static int program_of(const struct uprobes *uprobes, bool for_multi, GError **error)
{
    const struct uprobes_request *request = &uprobes->request;
    return request->own_program ? request->own_program[for_multi]
                                : programs_fd(uprobes->programs, request->program, for_multi, error);
}

static bool refuse_attach(const struct uprobes *uprobes, GError **error)
{
    const char *path = binary_path(uprobes->request.binary);
    if (errno == KERNEL_ENOTSUPP)
        return fail(error, STATUS_UNAVAILABLE, "cannot attach to %s: the kernel refuses a probed instruction", path);
    return fail_errno(error, "cannot attach to %s", path);
}

/* The kernel runs the newest probe on an address first, so points are attached from the last to the first. */
static const struct uprobe_point *point_to_attach(const struct uprobes *uprobes, size_t turn)
{
    return &uprobes->request.points[uprobes->request.count - 1 - turn];
}

static int link_multi(const struct uprobes *uprobes, int program_fd, bool inert)
{
    const struct uprobes_request *request = &uprobes->request;
    g_autofree uint64_t *offsets = g_new(uint64_t, 3 * request->count);
    uint64_t *semaphores = offsets + request->count, *cookies = semaphores + request->count;
    for (size_t i = 0; i < request->count; i++) {
        const struct uprobe_point *point = point_to_attach(uprobes, i);
        offsets[i] = point->offset;
        semaphores[i] = point->semaphore_offset;
        cookies[i] = inert ? 0 : point->cookie;
    }
    struct uprobe_multi probes = {uprobes->path,      offsets,     semaphores, cookies, request->count,
                                  request->at_return, request->pid};
    return uprobe_multi_link(program_fd, &probes);
}

/* The event is not inherited: the kernel would look for our path in the target's memory, and fail its clone(). */
static int link_perf_event(const struct uprobes *uprobes, int program_fd, const struct uprobe_point *point, pid_t tid,
                           uint64_t rank)
{
    g_autofree char *type = NULL;
    if (!g_file_get_contents("/sys/bus/event_source/devices/uprobe/type", &type, NULL, NULL)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    struct perf_event_attr attributes = {
        .type = strtoul(type, NULL, 10),
        .config = point->semaphore_offset << PERF_UPROBE_SEMAPHORE_SHIFT |
                  (uprobes->request.at_return ? PERF_UPROBE_AT_RETURN : 0),
        .uprobe_path = (uintptr_t)uprobes->path,
        .probe_offset = point->offset,
    };
    auto_fd event = perf_open(attributes, tid ? tid : -1, tid ? -1 : 0);
    return event < 0 ? -1 : perf_link_program(event, program_fd, rank << COOKIE_RANK_SHIFT | point->cookie);
}

static bool keep(struct uprobes *uprobes, int fd, GError **error)
{
    if (fd < 0)
        return refuse_attach(uprobes, error);
    g_array_append_val(uprobes->fds, fd);
    return true;
}

/* A rank of 0 stands for the one event that a process with a main thread needs. */
static bool attach_perf_events(struct uprobes *uprobes, pid_t tid, unsigned rank, GError **error)
{
    const struct uprobes_request *request = &uprobes->request;
    if (request->count > MAX_PERF_UPROBES)
        return fail(error, STATUS_RESOURCE_EXHAUSTED,
                    "%zu sites in %s, but without uprobe_multi the limit is %d; narrow the probe", request->count,
                    binary_path(request->binary), MAX_PERF_UPROBES);
    int program_fd = program_of(uprobes, false, error);
    if (program_fd < 0 || (tid && !programs_report_exits(uprobes->programs, error)))
        return false;
    bool has_exited = false;
    for (size_t turn = 0; turn < request->count && !has_exited; turn++) {
        int fd = link_perf_event(uprobes, program_fd, point_to_attach(uprobes, turn), tid, rank);
        has_exited = fd < 0 && errno == ESRCH && rank;
        if (!has_exited && !keep(uprobes, fd, error))
            return false;
    }
    g_array_append_vals(uprobes->anchors, &(struct anchor){tid, has_exited ? NEVER : clock_now_ns()}, 1);
    return true;
}

static bool main_thread_has_exited(pid_t pid)
{
    struct proc_status status;
    return pid && proc_read_status(pid, &status, NULL) && status.state == 'Z';
}

static struct anchor *find_anchor(const struct uprobes *uprobes, pid_t tid)
{
    for (size_t i = 0; i < uprobes->anchors->len; i++) {
        if (g_array_index(uprobes->anchors, struct anchor, i).tid == tid)
            return &g_array_index(uprobes->anchors, struct anchor, i);
    }
    return NULL;
}

static bool was_anchored_before(const struct uprobes *uprobes, uint64_t time_ns)
{
    for (size_t i = 0; i < uprobes->anchors->len; i++) {
        if (g_array_index(uprobes->anchors, struct anchor, i).since_ns < time_ns)
            return true;
    }
    return false;
}

bool uprobes_lose_thread(struct uprobes *uprobes, pid_t tid, uint64_t time_ns)
{
    struct anchor *anchor = find_anchor(uprobes, tid);
    if (!anchor)
        return false;
    bool was_serving = anchor->since_ns < time_ns;
    anchor->since_ns = NEVER;
    return was_serving && !was_anchored_before(uprobes, time_ns);
}

/* A pid filter compares address spaces, which an exited main thread lacks. Any live thread's event serves them all. */
bool uprobes_follow_threads(struct uprobes *uprobes, GError **error)
{
    if (uprobes->is_multi || (uprobes->anchors->len >= MAX_ANCHORS && was_anchored_before(uprobes, NEVER)))
        return true;
    g_autoptr(GArray) threads = proc_list_threads(uprobes->request.pid, error);
    for (size_t i = 0; threads && i < threads->len; i++) {
        pid_t tid = g_array_index(threads, pid_t, i);
        bool is_wanted = uprobes->anchors->len < MAX_ANCHORS || !was_anchored_before(uprobes, NEVER);
        if (is_wanted && !find_anchor(uprobes, tid) &&
            !attach_perf_events(uprobes, tid, uprobes->anchors->len + 1, error))
            return false;
    }
    return threads;
}

static bool attach(struct uprobes *uprobes, GError **error)
{
    if (main_thread_has_exited(uprobes->request.pid))
        return uprobes_follow_threads(uprobes, error);
    if (!programs_have_multi(uprobes->programs))
        return attach_perf_events(uprobes, uprobes->request.pid, 0, error);
    uprobes->is_multi = true;
    int program_fd = program_of(uprobes, true, error);
    return program_fd >= 0 && keep(uprobes, link_multi(uprobes, program_fd, false), error);
}

struct uprobes *uprobes_attach(struct programs *programs, const struct uprobes_request *request, GError **error)
{
    struct uprobes *uprobes = g_new(struct uprobes, 1);
    *uprobes = (struct uprobes){
        .programs = programs,
        .request = *request,
        .fds = g_array_new(FALSE, FALSE, sizeof(int)),
        .anchors = g_array_new(FALSE, FALSE, sizeof(struct anchor)),
    };
    uprobes->request.points = g_memdup2(request->points, request->count * sizeof(*request->points));
    binary_ref(request->binary);
    /* The descriptor reaches the very file that is mapped, also one that is deleted or in another mount namespace. */
    snprintf(uprobes->path, sizeof(uprobes->path), "/proc/self/fd/%d", binary_fd(request->binary));
    if (attach(uprobes, error))
        return uprobes;
    uprobes_detach(uprobes);
    return NULL;
}

void uprobes_detach(struct uprobes *uprobes)
{
    for (size_t i = 0; i < uprobes->fds->len; i++)
        close_later(g_array_index(uprobes->fds, int, i));
    g_array_unref(uprobes->fds);
    g_array_unref(uprobes->anchors);
    binary_unref(uprobes->request.binary);
    g_free((void *)uprobes->request.points);
    g_free(uprobes);
}

/*
 * Whenever a probe is detached, the kernel lifts the trap from each process that no remaining probe wants. So an inert
 * twin is attached and detached, and the real link, untouched, misses nothing. Perf events free children by themselves.
 */
void uprobes_free_children(struct uprobes *uprobes)
{
    if (!uprobes->is_multi || !uprobes->request.pid || main_thread_has_exited(uprobes->request.pid))
        return;
    int twin = link_multi(uprobes, program_of(uprobes, true, NULL), true);
    if (twin >= 0)
        close_later(twin);
}
