#include "kernel/perf_group.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "proc/proc.h"

enum {
    MAX_EVENTS_FOR_A_PROCESS = 512,
    ATTEMPTS = 3,
    EVERY_PROCESS = -1,
    ANY_CPU = -1,
};

struct perf_group {
    struct perf_group_setup setup;
    GHashTable *events; /* a pid or EVERY_PROCESS -> an array of descriptors */
};

int perf_open(struct perf_event_attr attributes, pid_t tid, int cpu)
{
    attributes.size = sizeof(attributes);
    return (int)syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

int perf_open_with_program(struct perf_event_attr attributes, pid_t tid, int program_fd)
{
    attributes.disabled = true;
    auto_fd fd = perf_open(attributes, tid, ANY_CPU);
    if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd) || ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
        return -1;
    return g_steal_fd(&fd);
}

int perf_link_program(int event_fd, int program_fd, uint64_t cookie)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
    int link = bpf_link_create(program_fd, event_fd, BPF_PERF_EVENT, &options);
    return MAX(link, -1);
}

int perf_cpu_count(void)
{
    return MAX(libbpf_num_possible_cpus(), 1);
}

struct perf_group *perf_group_create(const struct perf_group_setup *setup)
{
    struct perf_group *group = g_new(struct perf_group, 1);
    group->setup = *setup;
    group->events = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    return group;
}

void perf_group_destroy(struct perf_group *group)
{
    g_hash_table_unref(group->events);
    g_free(group);
}

static GArray *new_descriptors(void)
{
    GArray *fds = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(fds, (GDestroyNotify)fd_clear);
    return fds;
}

static bool open_one(const struct perf_group_setup *setup, pid_t tid, int cpu, GArray *fds, GError **error)
{
    struct perf_event_attr attributes = setup->attributes;
    attributes.disabled = true;
    attributes.inherit = tid != EVERY_PROCESS;
    attributes.inherit_thread = attributes.inherit && !setup->follow;
    int fd = perf_open(attributes, tid, cpu);
    if (fd < 0) {
        bool is_gone_or_offline = errno == ESRCH || (errno == ENODEV && cpu != ANY_CPU);
        return is_gone_or_offline || fail_errno(error, "cannot open a perf event for %s", setup->purpose);
    }
    g_array_append_val(fds, fd);
    if ((setup->program_fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, setup->program_fd)) ||
        (setup->rings && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, setup->rings[cpu])) ||
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
        return errno == ESRCH || fail_errno(error, "cannot set up a perf event for %s", setup->purpose);
    return true;
}

static bool open_on(const struct perf_group_setup *setup, pid_t tid, GArray *fds, GError **error)
{
    if (tid != EVERY_PROCESS && !setup->rings)
        return open_one(setup, tid, ANY_CPU, fds, error);
    for (int cpu = 0; cpu < perf_cpu_count(); cpu++) {
        if ((!setup->rings || setup->rings[cpu] >= 0) && !open_one(setup, tid, cpu, fds, error))
            return false;
    }
    return true;
}

static bool covers_all(const struct perf_group *group)
{
    return g_hash_table_contains(group->events, GINT_TO_POINTER(EVERY_PROCESS));
}

bool perf_group_add_all(struct perf_group *group, GError **error)
{
    g_autoptr(GArray) fds = new_descriptors();
    if (covers_all(group))
        return true;
    if (!open_on(&group->setup, EVERY_PROCESS, fds, error))
        return false;
    g_hash_table_remove_all(group->events);
    g_hash_table_insert(group->events, GINT_TO_POINTER(EVERY_PROCESS), g_steal_pointer(&fds));
    return true;
}

bool perf_group_cover_cpus_anew(struct perf_group *group, GError **error)
{
    g_hash_table_remove(group->events, GINT_TO_POINTER(EVERY_PROCESS));
    return perf_group_add_all(group, error);
}

static bool has_same_threads(pid_t pid, const GArray *before)
{
    g_autoptr(GArray) now = proc_list_threads(pid, NULL);
    return !now || !now->len || (now->len == before->len && !memcmp(now->data, before->data, now->len * sizeof(pid_t)));
}

/* Children may still live on the events that this id had before. */
static void keep(struct perf_group *group, pid_t pid, GArray *fds)
{
    GArray *earlier = g_hash_table_lookup(group->events, GINT_TO_POINTER(pid));
    if (earlier && group->setup.follow) {
        g_array_append_vals(fds, earlier->data, earlier->len);
        g_array_set_clear_func(earlier, NULL);
    }
    g_hash_table_insert(group->events, GINT_TO_POINTER(pid), fds);
}

/* A thread born while the events are being opened may have inherited one or not, so then it all starts over. */
bool perf_group_add_process(struct perf_group *group, pid_t pid, GError **error)
{
    for (int attempt = 0; attempt < ATTEMPTS && !covers_all(group); attempt++) {
        g_autoptr(GArray) threads = proc_list_threads(pid, error);
        if (!threads)
            return false;
        if (threads->len * (group->setup.rings ? perf_cpu_count() : 1) > MAX_EVENTS_FOR_A_PROCESS)
            break;
        g_autoptr(GArray) fds = new_descriptors();
        for (size_t i = 0; i < threads->len; i++) {
            if (!open_on(&group->setup, g_array_index(threads, pid_t, i), fds, error))
                return false;
        }
        if (has_same_threads(pid, threads)) {
            keep(group, pid, g_steal_pointer(&fds));
            return true;
        }
    }
    if (group->setup.never_every_cpu)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "process %d has more than %d threads, or keeps starting new ones",
                    pid, MAX_EVENTS_FOR_A_PROCESS);
    return perf_group_add_all(group, error);
}

void perf_group_drop_process(struct perf_group *group, pid_t pid)
{
    g_hash_table_remove(group->events, GINT_TO_POINTER(pid));
}
