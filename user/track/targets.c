#include "track/targets.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "kernel/map.h"
#include "symbols/binary.h"
#include "track/jobs.h"
#include "track/processes.h"

struct targets {
    struct tracking *tracking;
    struct shared_state *shared; /* NULL if there is no BPF */
    int filter;                  /* the `targets` map */
    bool follow, wide;
    GHashTable *pids;   /* processes that were named -> enum target_flags */
    GHashTable *tids;   /* threads that were named -> their process */
    GPtrArray *cgroups; /* paths */
    bool all;
    GPtrArray *groups; /* struct perf_group */
    uint64_t rescanned_ns;
};

struct targets *targets_create(const struct targets_setup *setup)
{
    struct targets *targets = g_new0(struct targets, 1);
    targets->tracking = setup->tracking;
    targets->shared = setup->kernel ? kernel_state(setup->kernel) : NULL;
    targets->filter = setup->kernel ? kernel_map(setup->kernel, "targets") : -1;
    targets->follow = setup->follow;
    targets->wide = setup->wide;
    targets->groups = g_ptr_array_new();
    targets->pids = g_hash_table_new(NULL, NULL);
    targets->tids = g_hash_table_new(NULL, NULL);
    targets->cgroups = g_ptr_array_new_with_free_func(g_free);
    return targets;
}

void targets_destroy(struct targets *targets)
{
    g_ptr_array_unref(targets->groups);
    g_hash_table_unref(targets->pids);
    g_hash_table_unref(targets->tids);
    g_ptr_array_unref(targets->cgroups);
    g_free(targets);
}

static bool tell_bpf(struct targets *targets, uint32_t key, uint32_t flags, GError **error)
{
    return !targets->shared || map_put(targets->filter, &key, &flags) ||
           fail_errno(error, "cannot add a target to BPF's filter");
}

static bool set_flags(struct targets *targets, pid_t pid, uint32_t flags, GError **error)
{
    flags |= GPOINTER_TO_UINT(g_hash_table_lookup(targets->pids, GINT_TO_POINTER(pid)));
    g_hash_table_insert(targets->pids, GINT_TO_POINTER(pid), GUINT_TO_POINTER(flags));
    if (!tell_bpf(targets, pid, flags, error))
        return false;
    if (targets->shared && (flags & TARGET_WHOLE))
        __sync_val_compare_and_swap(&targets->shared->usual_target, 0, pid);
    return true;
}

static void take_from_bpf(struct targets *targets, pid_t pid)
{
    __sync_val_compare_and_swap(&targets->shared->usual_target, pid, 0);
    map_delete(targets->filter, &pid);
}

static void forget_threads(struct targets *targets, pid_t pid)
{
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, targets->tids);
    for (void *tid, *owner; g_hash_table_iter_next(&threads, &tid, &owner);) {
        if (GPOINTER_TO_INT(owner) != pid)
            continue;
        uint32_t key = GPOINTER_TO_UINT(tid) | TARGET_THREAD_KEY;
        if (targets->shared)
            map_delete(targets->filter, &key);
        g_hash_table_iter_remove(&threads);
    }
}

static void forget(struct targets *targets, pid_t pid)
{
    forget_threads(targets, pid);
    /* With `follow`, children still use the perf events of their ancestor, and BPF keeps its own filter. */
    if (!g_hash_table_remove(targets->pids, GINT_TO_POINTER(pid)) || !targets->shared || targets->follow)
        return;
    take_from_bpf(targets, pid);
    for (size_t i = 0; i < targets->groups->len; i++)
        perf_group_drop_process(targets->groups->pdata[i], pid);
}

void targets_hear(void *user, const struct announcement *news)
{
    struct targets *targets = user;
    struct binary *file = news->kind == PROCESS_MAPPED ? news->module->backing : NULL;
    if (file && targets->shared && binary_is_go(file))
        targets->shared->has_go_targets = true;
    if (news->kind == PROCESS_GONE)
        forget(targets, news->pid);
}

static void adopt_if_new(struct targets *targets, pid_t pid)
{
    if (pid != getpid() && !registry_find_process(targets->tracking->registry, pid))
        processes_adopt(targets->tracking, pid, NULL);
}

static void adopt_members(struct targets *targets, GArray *pids, GHashTable *members)
{
    for (size_t i = 0; pids && i < pids->len; i++) {
        adopt_if_new(targets, g_array_index(pids, pid_t, i));
        g_hash_table_add(members, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
    }
    g_clear_pointer(&pids, g_array_unref);
}

/* One that has exited is in no cgroup either, but its records are still to come. */
static bool has_moved_away(const struct targets *targets, const struct context *context, GHashTable *members)
{
    void *pid = GINT_TO_POINTER(context->pid);
    struct proc_status status;
    return !g_hash_table_contains(members, pid) && !g_hash_table_contains(targets->pids, pid) &&
           proc_read_status(context->pid, &status, NULL) && (status.state == 'S' || status.state == 'T');
}

static void adopt_wide(struct targets *targets)
{
    g_autoptr(GHashTable) members = g_hash_table_new(NULL, NULL);
    targets->rescanned_ns = clock_now_ns();
    if (targets->all)
        adopt_members(targets, proc_list_processes(NULL), members);
    for (size_t i = 0; i < targets->cgroups->len; i++)
        adopt_members(
            targets,
            cgroups_list_processes(jobs_cgroups(targets->tracking->jobs, NULL), targets->cgroups->pdata[i], NULL),
            members);
    if (targets->all || !targets->cgroups->len || targets->follow)
        return;
    g_autoptr(GPtrArray) contexts = registry_contexts(targets->tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (has_moved_away(targets, contexts->pdata[i], members))
            processes_remove(targets->tracking, contexts->pdata[i], false);
    }
}

static bool check_word_size(pid_t pid, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    unsigned char identity[EI_NIDENT];
    if (fd >= 0 && read(fd, identity, sizeof(identity)) == sizeof(identity) && identity[EI_CLASS] == ELFCLASS32)
        return fail(error, STATUS_INVALID_ARGUMENT, "process %d is a 32-bit program; snag handles only " CPU_NAME, pid);
    return true;
}

static bool open_events(struct targets *targets, pid_t pid, GError **error)
{
    for (size_t i = 0; i < targets->groups->len; i++) {
        if (!perf_group_add_process(targets->groups->pdata[i], pid, error))
            return false;
    }
    return true;
}

/* The events come first, so that nothing can happen unseen between reading /proc and listening. */
static bool watch_process(struct targets *targets, pid_t pid, uint32_t flags, GError **error)
{
    if (pid == getpid())
        return fail(error, STATUS_INVALID_ARGUMENT, "snag cannot be its own target");
    if (targets->follow)
        flags |= TARGET_FOLLOW;
    if (registry_find_process(targets->tracking->registry, pid))
        return set_flags(targets, pid, flags, error);
    if (check_word_size(pid, error) && open_events(targets, pid, error) && set_flags(targets, pid, flags, error) &&
        processes_adopt(targets->tracking, pid, error))
        return true;
    forget(targets, pid);
    return false;
}

static GArray *list_children(pid_t pid)
{
    GArray *children = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GArray) tids = proc_list_threads(pid, NULL);
    for (size_t i = 0; tids && i < tids->len; i++) {
        g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/children", pid, g_array_index(tids, pid_t, i));
        g_autofree char *text = NULL;
        g_file_get_contents(path, &text, NULL, NULL);
        char *rest = text;
        for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10));)
            g_array_append_val(children, child);
    }
    return children;
}

static void watch_children(struct targets *targets, pid_t pid)
{
    g_autoptr(GArray) children = list_children(pid);
    for (size_t i = 0; i < children->len; i++) {
        /* One that was forked since its parent became a target is followed already. */
        pid_t child = g_array_index(children, pid_t, i);
        uint32_t flags;
        if (!targets->shared || !map_get(targets->filter, &child, &flags))
            targets_add_process(targets, child, NULL);
    }
}

/* Opens new perf events for a target that has lost them, and adopts the followed children that it has had since. */
static bool watch_again(struct targets *targets, pid_t pid)
{
    /* Listed first, since a child that comes later inherits the new events. */
    g_autoptr(GArray) children = targets->follow ? list_children(pid) : NULL;
    g_autoptr(GError) error = NULL;
    if (!open_events(targets, pid, &error)) {
        tally_trouble(targets->tracking->tallies, "processes that could not be watched again",
                      error->code != STATUS_NOT_FOUND);
        return false;
    }
    for (size_t i = 0; children && i < children->len; i++) {
        pid_t child = g_array_index(children, pid_t, i);
        if (!registry_find_process(targets->tracking->registry, child) && watch_again(targets, child))
            processes_adopt(targets->tracking, child, NULL);
    }
    return true;
}

static bool read_status(pid_t id, const char *noun, struct proc_status *status, GError **error)
{
    return proc_read_status(id, status, NULL) ||
           fail(error, STATUS_NOT_FOUND, "no such %s: %d; ids are those of snag's PID namespace", noun, id);
}

bool targets_add_process(struct targets *targets, pid_t pid, GError **error)
{
    struct proc_status status;
    if (!read_status(pid, "process", &status, error))
        return false;
    if (status.pid != pid)
        return fail(error, STATUS_INVALID_ARGUMENT, "%d is a thread of process %d; use -p %d or -t %d", pid, status.pid,
                    status.pid, pid);
    if (GPOINTER_TO_UINT(g_hash_table_lookup(targets->pids, GINT_TO_POINTER(pid))) & TARGET_WHOLE)
        return fail(error, STATUS_ALREADY_EXISTS, "process %d is a target already", pid);
    if (!watch_process(targets, pid, TARGET_WHOLE, error))
        return false;
    if (targets->follow)
        watch_children(targets, pid);
    return true;
}

bool targets_add_thread(struct targets *targets, pid_t tid, GError **error)
{
    struct proc_status status;
    if (!read_status(tid, "thread", &status, error) || !watch_process(targets, status.pid, 0, error))
        return false;
    g_hash_table_insert(targets->tids, GINT_TO_POINTER(tid), GINT_TO_POINTER(status.pid));
    return tell_bpf(targets, tid | TARGET_THREAD_KEY, 0, error);
}

bool targets_name(const struct targets *targets, const struct context *context)
{
    return g_hash_table_contains(targets->pids, GINT_TO_POINTER(context->pid));
}

bool targets_cover_thread(const struct targets *targets, const struct invocation *invocation)
{
    void *flags;
    bool is_named =
        g_hash_table_lookup_extended(targets->pids, GINT_TO_POINTER(invocation->context->pid), NULL, &flags);
    return !is_named || (GPOINTER_TO_UINT(flags) & TARGET_WHOLE) ||
           g_hash_table_contains(targets->tids, GINT_TO_POINTER(invocation->tid));
}

/* Cgroups and -a need perf events on every CPU, which only a wide run opens. */
static bool check_wide(const struct targets *targets, GError **error)
{
    return targets->wide ||
           fail(error, STATUS_FAILED_PRECONDITION, "only a snag that was started with -a or --cgroup can add those");
}

bool targets_add_cgroup(struct targets *targets, const char *typed, GError **error)
{
    GPtrArray *paths = targets->cgroups;
    struct cgroups *cgroups = jobs_cgroups(targets->tracking->jobs, error);
    g_autofree char *path = cgroups ? cgroups_resolve(cgroups, typed, error) : NULL;
    if (!path)
        return false;
    if (paths->len == MAX_CGROUPS)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "more than %d cgroups; name a parent of theirs", MAX_CGROUPS);
    g_auto(GStrv) levels = g_strsplit(path + 1, "/", -1);
    if (g_strv_length(levels) > MAX_CGROUP_DEPTH)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "%s is more than %d levels deep; name a parent of it", path,
                    MAX_CGROUP_DEPTH);
    if (!check_wide(targets, error))
        return false;
    if (targets->shared)
        targets->shared->cgroups[paths->len] = cgroups_id_of_path(cgroups, path);
    g_ptr_array_add(paths, g_steal_pointer(&path));
    adopt_wide(targets);
    return true;
}

bool targets_add_all(struct targets *targets, GError **error)
{
    if (!check_wide(targets, error))
        return false;
    targets->all = true;
    if (targets->shared)
        targets->shared->all_processes = true;
    adopt_wide(targets);
    return true;
}

bool targets_drop_process(struct targets *targets, pid_t pid, GError **error)
{
    struct context *context = registry_find_process(targets->tracking->registry, pid);
    if (!context)
        return fail(error, STATUS_NOT_FOUND, "process %d is no target", pid);
    if (targets->shared)
        take_from_bpf(targets, pid);
    processes_remove(targets->tracking, context, false);
    return true;
}

void targets_upkeep(struct targets *targets)
{
    if (targets->cgroups->len && !targets->all)
        adopt_wide(targets);
}

static void consider(struct targets *targets, pid_t pid)
{
    /* Most execs on a busy machine are outside the cgroups, so one rescan serves many of them. */
    const uint64_t least_gap_ns = 10 * NS_PER_MS;
    if (targets->all)
        adopt_if_new(targets, pid);
    else if (clock_now_ns() - targets->rescanned_ns > least_gap_ns)
        targets_upkeep(targets);
}

/* The kernel takes a process's perf events away at an exec that makes it undumpable, as that of a setuid program. */
static void reconnect(struct targets *targets, const struct change *change)
{
    /* A wide run's events belong to the CPUs, and go on. */
    if (targets->wide)
        return;
    struct tracking *tracking = targets->tracking;
    struct context *context = registry_find_process(tracking->registry, change->pid);
    tally_trouble(tracking->tallies,
                  "gaps in watching, from the exec of a setuid or unreadable program until snag noticed", 1);
    announce(tracking->announcer, (struct announcement){PROCESS_LOST_EVENTS, .context = context});
    if (!watch_again(targets, context->pid))
        processes_remove(tracking, context, true);
    else if (processes_refresh(tracking, context, change->time_ns))
        announce(tracking->announcer, (struct announcement){PROCESS_BEGAN, .context = context});
}

void targets_apply(struct targets *targets, const struct change *change)
{
    enum change_outcome outcome = processes_apply(targets->tracking, change);
    if (outcome == CHANGE_OF_STRANGER)
        consider(targets, change->pid);
    else if (outcome == CHANGE_CUT_OFF)
        reconnect(targets, change);
}

void targets_rescan(struct targets *targets)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(targets->tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        targets->tracking->applied_ns = clock_now_ns();
        processes_refresh(targets->tracking, contexts->pdata[i], targets->tracking->applied_ns);
    }
    adopt_wide(targets);
}

bool targets_add_group(struct targets *targets, struct perf_group *group, GError **error)
{
    g_ptr_array_add(targets->groups, group);
    if (targets->wide)
        return perf_group_add_all(group, error);
    g_autoptr(GPtrArray) contexts = registry_contexts(targets->tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        g_autoptr(GError) failure = NULL;
        const struct context *context = contexts->pdata[i];
        if (!perf_group_add_process(group, context->pid, &failure) && failure->code != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
    return true;
}

bool targets_cover_cpus_anew(struct targets *targets, GError **error)
{
    for (size_t i = 0; i < targets->groups->len; i++) {
        if (!perf_group_cover_cpus_anew(targets->groups->pdata[i], error))
            return false;
    }
    return true;
}

void targets_remove_group(struct targets *targets, struct perf_group *group)
{
    g_ptr_array_remove(targets->groups, group);
}

bool targets_are_followed(const struct targets *targets)
{
    return targets->follow;
}
