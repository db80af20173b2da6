#include "kernel/uprobe_links.h"

#include <bpf/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "kernel/closer.h"
#include "kernel/perf_group.h"
#include "kernel/uprobe_multi.h"
#include "proc/proc.h"

enum {
    KERNEL_ENOTSUPP = 524,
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

struct uprobe_links {
    struct kernel *kernel;
    const struct uprobes_request *request;
    char path[32];
    bool is_multi;
    GArray *fds;
    GArray *anchors; /* struct anchor: the main thread, and others only for want of it */
};

static int program_of(const struct uprobe_links *links, bool for_multi, GError **error)
{
    const struct uprobes_request *request = links->request;
    return request->own_program ? request->own_program[for_multi]
                                : kernel_program(links->kernel, request->program, for_multi, error);
}

static bool refuse_attach(const struct uprobe_links *links, GError **error)
{
    const char *path = binary_path(links->request->binary);
    if (errno == KERNEL_ENOTSUPP)
        return fail(error, STATUS_UNAVAILABLE, "cannot attach to %s: the kernel refuses a probed instruction", path);
    return fail_errno(error, "cannot attach to %s", path);
}

/* The kernel runs the newest probe on an address first, so points are attached from the last to the first. */
static const struct uprobe_point *point_to_attach(const struct uprobe_links *links, size_t turn)
{
    return &links->request->points[links->request->count - 1 - turn];
}

static int link_multi(const struct uprobe_links *links, int program_fd, bool inert)
{
    const struct uprobes_request *request = links->request;
    g_autofree uint64_t *offsets = g_new(uint64_t, 3 * request->count);
    uint64_t *semaphores = offsets + request->count, *cookies = semaphores + request->count;
    for (size_t i = 0; i < request->count; i++) {
        const struct uprobe_point *point = point_to_attach(links, i);
        offsets[i] = point->offset;
        semaphores[i] = point->semaphore_offset;
        cookies[i] = inert ? 0 : (uint64_t)point->emulation << COOKIE_RANK_SHIFT | point->cookie;
    }
    struct uprobe_multi probes = {links->path,        offsets,     semaphores, cookies, request->count,
                                  request->at_return, request->pid};
    return uprobe_multi_link(program_fd, &probes);
}

/* The event is not inherited: the kernel would look for our path in the target's memory, and fail its clone(). */
static int link_perf_event(const struct uprobe_links *links, int program_fd, const struct uprobe_point *point,
                           pid_t tid, uint64_t rank)
{
    g_autofree char *type = NULL;
    if (!g_file_get_contents("/sys/bus/event_source/devices/uprobe/type", &type, NULL, NULL)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    struct perf_event_attr attributes = {
        .type = strtoul(type, NULL, 10),
        .config = point->semaphore_offset << PERF_UPROBE_SEMAPHORE_SHIFT |
                  (links->request->at_return ? PERF_UPROBE_AT_RETURN : 0),
        .uprobe_path = (uintptr_t)links->path,
        .probe_offset = point->offset,
    };
    auto_fd event = perf_open(attributes, tid ? tid : -1, tid ? -1 : 0);
    return event < 0 ? -1 : perf_link_program(event, program_fd, rank << COOKIE_RANK_SHIFT | point->cookie);
}

static bool keep(struct uprobe_links *links, int fd, GError **error)
{
    if (fd < 0)
        return refuse_attach(links, error);
    g_array_append_val(links->fds, fd);
    return true;
}

/* A rank of 0 stands for the one event that a process with a main thread needs. */
static bool attach_perf_events(struct uprobe_links *links, pid_t tid, unsigned rank, GError **error)
{
    const struct uprobes_request *request = links->request;
    if (request->count > MAX_PERF_UPROBES)
        return fail(error, STATUS_RESOURCE_EXHAUSTED,
                    "%zu sites in %s, but without uprobe_multi the limit is %d; narrow the probe", request->count,
                    binary_path(request->binary), MAX_PERF_UPROBES);
    int program_fd = program_of(links, false, error);
    if (program_fd < 0 || (tid && !kernel_report_exits(links->kernel, error)))
        return false;
    bool has_exited = false;
    for (size_t turn = 0; turn < request->count && !has_exited; turn++) {
        int fd = link_perf_event(links, program_fd, point_to_attach(links, turn), tid, rank);
        has_exited = fd < 0 && errno == ESRCH && rank;
        if (!has_exited && !keep(links, fd, error))
            return false;
    }
    g_array_append_vals(links->anchors, &(struct anchor){tid, has_exited ? NEVER : clock_now_ns()}, 1);
    return true;
}

static bool main_thread_has_exited(pid_t pid)
{
    struct proc_status status;
    return pid && proc_read_status(pid, &status, NULL) && status.state == 'Z';
}

static struct anchor *find_anchor(const struct uprobe_links *links, pid_t tid)
{
    for (size_t i = 0; i < links->anchors->len; i++) {
        if (g_array_index(links->anchors, struct anchor, i).tid == tid)
            return &g_array_index(links->anchors, struct anchor, i);
    }
    return NULL;
}

static bool was_anchored_before(const struct uprobe_links *links, uint64_t time_ns)
{
    for (size_t i = 0; i < links->anchors->len; i++) {
        if (g_array_index(links->anchors, struct anchor, i).since_ns < time_ns)
            return true;
    }
    return false;
}

bool uprobe_links_lose_thread(struct uprobe_links *links, pid_t tid, uint64_t time_ns)
{
    struct anchor *anchor = find_anchor(links, tid);
    if (!anchor)
        return false;
    bool was_serving = anchor->since_ns < time_ns;
    anchor->since_ns = NEVER;
    return was_serving && !was_anchored_before(links, time_ns);
}

/* A pid filter compares address spaces, which an exited main thread lacks. Any live thread's event serves them all. */
bool uprobe_links_follow_threads(struct uprobe_links *links, GError **error)
{
    if (links->is_multi || (links->anchors->len >= MAX_ANCHORS && was_anchored_before(links, NEVER)))
        return true;
    g_autoptr(GArray) threads = proc_list_threads(links->request->pid, error);
    for (size_t i = 0; threads && i < threads->len; i++) {
        pid_t tid = g_array_index(threads, pid_t, i);
        bool is_wanted = links->anchors->len < MAX_ANCHORS || !was_anchored_before(links, NEVER);
        if (is_wanted && !find_anchor(links, tid) && !attach_perf_events(links, tid, links->anchors->len + 1, error))
            return false;
    }
    return threads;
}

static bool attach(struct uprobe_links *links, GError **error)
{
    if (main_thread_has_exited(links->request->pid))
        return uprobe_links_follow_threads(links, error);
    if (!kernel_has_multi(links->kernel))
        return attach_perf_events(links, links->request->pid, 0, error);
    links->is_multi = true;
    int program_fd = program_of(links, true, error);
    return program_fd >= 0 && keep(links, link_multi(links, program_fd, false), error);
}

struct uprobe_links *uprobe_links_attach(struct kernel *kernel, const struct uprobes_request *request, GError **error)
{
    struct uprobe_links *links = g_new(struct uprobe_links, 1);
    *links = (struct uprobe_links){
        .kernel = kernel,
        .request = request,
        .fds = g_array_new(FALSE, FALSE, sizeof(int)),
        .anchors = g_array_new(FALSE, FALSE, sizeof(struct anchor)),
    };
    /* The descriptor reaches the very file that is mapped, also one that is deleted or in another mount namespace. */
    snprintf(links->path, sizeof(links->path), "/proc/self/fd/%d", binary_fd(request->binary));
    if (attach(links, error))
        return links;
    uprobe_links_detach(links);
    return NULL;
}

void uprobe_links_detach(struct uprobe_links *links)
{
    for (size_t i = 0; i < links->fds->len; i++)
        closer_close_later(g_array_index(links->fds, int, i));
    g_array_unref(links->fds);
    g_array_unref(links->anchors);
    g_free(links);
}

/*
 * Whenever a probe is detached, the kernel lifts the trap from each process that no remaining probe wants. So an inert
 * twin is attached and detached, and the real link, untouched, misses nothing. Perf events free children by themselves.
 */
void uprobe_links_free_children(struct uprobe_links *links)
{
    if (!links->is_multi || !links->request->pid || main_thread_has_exited(links->request->pid))
        return;
    int twin = link_multi(links, program_of(links, true, NULL), true);
    if (twin >= 0)
        closer_close_later(twin);
}

/*
 * From 6.11 the uretprobe trampoline makes a system call, and until 6.14 a seccomp filter could kill the target for
 * it. This goes by version because trying it is the harm.
 */
bool uretprobes_are_safe(GError **error)
{
    struct utsname kernel;
    if (uname(&kernel) == 0 && strverscmp(kernel.release, "6.11") >= 0 && strverscmp(kernel.release, "6.14") < 0)
        return fail(error, STATUS_UNAVAILABLE, "on Linux 6.11 to 6.13 a seccomp filter can kill a target for one");
    return true;
}
