#include "engine/targets.h"

#include <bpf/bpf.h>
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/jobs.h"
#include "engine/processes.h"
#include "engine/tallies.h"

struct targets {
    GHashTable *pids;   /* processes that were named -> enum target_flags */
    GHashTable *tids;   /* threads that were named -> their process */
    GPtrArray *cgroups; /* paths */
    bool all;
    struct perf_group *timer;
    uint64_t rescanned_ns;
};

struct targets *targets_create(void)
{
    struct targets *targets = g_new0(struct targets, 1);
    targets->pids = g_hash_table_new(NULL, NULL);
    targets->tids = g_hash_table_new(NULL, NULL);
    targets->cgroups = g_ptr_array_new_with_free_func(g_free);
    return targets;
}

void targets_destroy(struct targets *targets)
{
    g_clear_pointer(&targets->timer, perf_group_destroy);
    g_hash_table_unref(targets->pids);
    g_hash_table_unref(targets->tids);
    g_ptr_array_unref(targets->cgroups);
    g_free(targets);
}

static bool tell_bpf(struct engine *engine, uint32_t key, uint32_t flags, GError **error)
{
    return !engine->programs ||
           !bpf_map_update_elem(programs_map_fd(engine->programs, "targets"), &key, &flags, BPF_ANY) ||
           fail_errno(error, "cannot add a target to BPF's filter");
}

static bool set_flags(struct engine *engine, pid_t pid, uint32_t flags, GError **error)
{
    flags |= GPOINTER_TO_UINT(g_hash_table_lookup(engine->targets->pids, GINT_TO_POINTER(pid)));
    g_hash_table_insert(engine->targets->pids, GINT_TO_POINTER(pid), GUINT_TO_POINTER(flags));
    return tell_bpf(engine, pid, flags, error);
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

static bool open_events(struct engine *engine, pid_t pid, GError **error)
{
    return (!engine->sideband || perf_group_add_process(sideband_sources(engine->sideband), pid, error)) &&
           (!engine->targets->timer || perf_group_add_process(engine->targets->timer, pid, error));
}

/* The events come first, so that nothing can happen unseen between reading /proc and listening. */
static bool watch_process(struct engine *engine, pid_t pid, uint32_t flags, GError **error)
{
    if (pid == getpid())
        return fail(error, STATUS_INVALID_ARGUMENT, "snag cannot be its own target");
    if (engine->options.follow)
        flags |= TARGET_FOLLOW;
    if (registry_find_process(engine->registry, pid))
        return set_flags(engine, pid, flags, error);
    if (check_word_size(pid, error) && open_events(engine, pid, error) && set_flags(engine, pid, flags, error) &&
        processes_adopt(engine, pid, error))
        return true;
    targets_forget(engine, pid);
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

static void watch_children(struct engine *engine, pid_t pid)
{
    g_autoptr(GArray) children = list_children(pid);
    for (size_t i = 0; i < children->len; i++) {
        /* One that was forked since its parent became a target is followed already. */
        pid_t child = g_array_index(children, pid_t, i);
        uint32_t flags;
        if (!engine->programs || bpf_map_lookup_elem(programs_map_fd(engine->programs, "targets"), &child, &flags))
            engine_add_process(engine, child, NULL);
    }
}

bool targets_watch_again(struct engine *engine, pid_t pid)
{
    /* Listed first, since a child that comes later inherits the new events. */
    g_autoptr(GArray) children = engine->options.follow ? list_children(pid) : NULL;
    g_autoptr(GError) error = NULL;
    if (!open_events(engine, pid, &error)) {
        tally_trouble(engine, "processes that could not be watched again", error->code != STATUS_NOT_FOUND);
        return false;
    }
    for (size_t i = 0; children && i < children->len; i++) {
        pid_t child = g_array_index(children, pid_t, i);
        if (!registry_find_process(engine->registry, child) && targets_watch_again(engine, child))
            processes_adopt(engine, child, NULL);
    }
    return true;
}

static bool read_status(pid_t id, const char *noun, struct proc_status *status, GError **error)
{
    return proc_read_status(id, status, NULL) ||
           fail(error, STATUS_NOT_FOUND, "no such %s: %d; ids are those of snag's PID namespace", noun, id);
}

bool engine_add_process(struct engine *engine, pid_t pid, GError **error)
{
    struct proc_status status;
    if (!read_status(pid, "process", &status, error))
        return false;
    if (status.pid != pid)
        return fail(error, STATUS_INVALID_ARGUMENT, "%d is a thread of process %d; use -p %d or -t %d", pid, status.pid,
                    status.pid, pid);
    if (GPOINTER_TO_UINT(g_hash_table_lookup(engine->targets->pids, GINT_TO_POINTER(pid))) & TARGET_WHOLE)
        return fail(error, STATUS_ALREADY_EXISTS, "process %d is a target already", pid);
    if (!watch_process(engine, pid, TARGET_WHOLE, error))
        return false;
    if (engine->options.follow)
        watch_children(engine, pid);
    return true;
}

bool engine_add_thread(struct engine *engine, pid_t tid, GError **error)
{
    struct proc_status status;
    if (!read_status(tid, "thread", &status, error) || !watch_process(engine, status.pid, 0, error))
        return false;
    g_hash_table_insert(engine->targets->tids, GINT_TO_POINTER(tid), GINT_TO_POINTER(status.pid));
    return tell_bpf(engine, tid | TARGET_THREAD_KEY, 0, error);
}

bool targets_name(const struct engine *engine, const struct context *context)
{
    return g_hash_table_contains(engine->targets->pids, GINT_TO_POINTER(context->pid));
}

bool targets_cover_thread(const struct engine *engine, const struct invocation *invocation)
{
    void *flags;
    bool is_named =
        g_hash_table_lookup_extended(engine->targets->pids, GINT_TO_POINTER(invocation->context->pid), NULL, &flags);
    return !is_named || (GPOINTER_TO_UINT(flags) & TARGET_WHOLE) ||
           g_hash_table_contains(engine->targets->tids, GINT_TO_POINTER(invocation->tid));
}

static bool watch_everything(struct engine *engine, GError **error)
{
    if (!engine->options.wide)
        return fail(error, STATUS_FAILED_PRECONDITION,
                    "only a snag that was started with -a or --cgroup can add those");
    return (!engine->sideband || perf_group_add_all(sideband_sources(engine->sideband), error)) &&
           (!engine->targets->timer || perf_group_add_all(engine->targets->timer, error));
}

bool engine_add_cgroup(struct engine *engine, const char *typed, GError **error)
{
    GPtrArray *paths = engine->targets->cgroups;
    struct cgroups *cgroups = jobs_cgroups(engine->jobs, error);
    g_autofree char *path = cgroups ? cgroups_resolve(cgroups, typed, error) : NULL;
    if (!path)
        return false;
    if (paths->len == MAX_CGROUPS)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "more than %d cgroups; name a parent of theirs", MAX_CGROUPS);
    g_auto(GStrv) levels = g_strsplit(path + 1, "/", -1);
    if (g_strv_length(levels) > MAX_CGROUP_DEPTH)
        return fail(error, STATUS_RESOURCE_EXHAUSTED, "%s is more than %d levels deep; name a parent of it", path,
                    MAX_CGROUP_DEPTH);
    if (!watch_everything(engine, error))
        return false;
    if (engine->shared)
        engine->shared->cgroups[paths->len] = cgroups_id_of_path(cgroups, path);
    g_ptr_array_add(paths, g_steal_pointer(&path));
    targets_rescan(engine);
    return true;
}

bool engine_add_all(struct engine *engine, GError **error)
{
    if (!watch_everything(engine, error))
        return false;
    engine->targets->all = true;
    if (engine->shared)
        engine->shared->all_processes = true;
    targets_rescan(engine);
    return true;
}

bool engine_drop_process(struct engine *engine, pid_t pid, GError **error)
{
    struct context *context = registry_find_process(engine->registry, pid);
    if (!context)
        return fail(error, STATUS_NOT_FOUND, "process %d is no target", pid);
    if (engine->programs)
        bpf_map_delete_elem(programs_map_fd(engine->programs, "targets"), &pid);
    processes_remove(engine, context, false);
    return true;
}

static void forget_threads(struct engine *engine, pid_t pid)
{
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, engine->targets->tids);
    for (void *tid, *owner; g_hash_table_iter_next(&threads, &tid, &owner);) {
        if (GPOINTER_TO_INT(owner) != pid)
            continue;
        uint32_t key = GPOINTER_TO_UINT(tid) | TARGET_THREAD_KEY;
        if (engine->programs)
            bpf_map_delete_elem(programs_map_fd(engine->programs, "targets"), &key);
        g_hash_table_iter_remove(&threads);
    }
}

void targets_forget(struct engine *engine, pid_t pid)
{
    struct targets *targets = engine->targets;
    forget_threads(engine, pid);
    /* With `follow`, children live on the events of their ancestor, and BPF keeps its own filter. */
    if (!g_hash_table_remove(targets->pids, GINT_TO_POINTER(pid)) || !engine->programs || engine->options.follow)
        return;
    bpf_map_delete_elem(programs_map_fd(engine->programs, "targets"), &pid);
    perf_group_drop_process(sideband_sources(engine->sideband), pid);
    if (targets->timer)
        perf_group_drop_process(targets->timer, pid);
}

static void adopt_if_new(struct engine *engine, pid_t pid)
{
    if (pid != getpid() && !registry_find_process(engine->registry, pid))
        processes_adopt(engine, pid, NULL);
}

static void adopt_members(struct engine *engine, GArray *pids, GHashTable *members)
{
    for (size_t i = 0; pids && i < pids->len; i++) {
        adopt_if_new(engine, g_array_index(pids, pid_t, i));
        g_hash_table_add(members, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
    }
    g_clear_pointer(&pids, g_array_unref);
}

/* One that has exited is in no cgroup either, but its records are still to come. */
static bool has_moved_away(const struct engine *engine, const struct context *context, GHashTable *members)
{
    void *pid = GINT_TO_POINTER(context->pid);
    struct proc_status status;
    return !g_hash_table_contains(members, pid) && !g_hash_table_contains(engine->targets->pids, pid) &&
           proc_read_status(context->pid, &status, NULL) && (status.state == 'S' || status.state == 'T');
}

void targets_rescan(struct engine *engine)
{
    struct targets *targets = engine->targets;
    g_autoptr(GHashTable) members = g_hash_table_new(NULL, NULL);
    targets->rescanned_ns = clock_now_ns();
    if (targets->all)
        adopt_members(engine, proc_list_processes(NULL), members);
    for (size_t i = 0; i < targets->cgroups->len; i++)
        adopt_members(engine,
                      cgroups_list_processes(jobs_cgroups(engine->jobs, NULL), targets->cgroups->pdata[i], NULL),
                      members);
    if (targets->all || !targets->cgroups->len || engine->options.follow)
        return;
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (has_moved_away(engine, contexts->pdata[i], members))
            processes_remove(engine, contexts->pdata[i], false);
    }
}

void targets_upkeep(struct engine *engine)
{
    if (engine->targets->cgroups->len && !engine->targets->all)
        targets_rescan(engine);
}

void targets_consider(struct engine *engine, pid_t pid)
{
    /* Most execs on a busy machine are outside the cgroups, so they share a look. */
    const uint64_t least_gap_ns = 10 * NS_PER_MS;
    if (engine->targets->all)
        adopt_if_new(engine, pid);
    else if (clock_now_ns() - engine->targets->rescanned_ns > least_gap_ns)
        targets_upkeep(engine);
}

static bool time_processes(struct engine *engine, struct perf_group *timer, GError **error)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        g_autoptr(GError) failure = NULL;
        const struct context *context = contexts->pdata[i];
        if (!perf_group_add_process(timer, context->pid, &failure) && failure->code != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
    return true;
}

bool engine_start_timer(struct engine *engine, unsigned hertz, GError **error)
{
    if (engine->targets->timer)
        return fail(error, STATUS_FAILED_PRECONDITION, "the timer is running already");
    if (hertz > MAX_TIMER_HERTZ)
        return fail(error, STATUS_INVALID_ARGUMENT, "more than %d samples a second would slow the target badly",
                    MAX_TIMER_HERTZ);
    engine_catch_up(engine);
    struct perf_group_setup setup = {
        .purpose = "the timer",
        .attributes = {.type = PERF_TYPE_SOFTWARE,
                       .config = PERF_COUNT_SW_CPU_CLOCK,
                       .sample_period = NS_PER_SECOND / hertz},
        .follow = engine->options.follow,
        .program_fd = programs_fd(engine->programs, PROGRAM_TIMER, false, error),
    };
    if (setup.program_fd < 0)
        return false;
    struct perf_group *timer = engine->targets->timer = perf_group_create(&setup);
    if (engine->options.wide ? perf_group_add_all(timer, error) : time_processes(engine, timer, error))
        return true;
    engine_stop_timer(engine);
    return false;
}

void engine_stop_timer(struct engine *engine)
{
    g_clear_pointer(&engine->targets->timer, perf_group_destroy);
}
