#include "track/processes.h"

#include <fcntl.h>

#include "arch/shadow_stacks.h"
#include "base/clock.h"
#include "track/jobs.h"
#include "track/mappings.h"

static struct tracked *process_create(void)
{
    struct tracked *process = g_new(struct tracked, 1);
    *process = (struct tracked){.root_fd = -1, .mapped = g_ptr_array_new()};
    return process;
}

static struct context *add_context(struct tracking *tracking, struct tracked *process, pid_t pid, uint64_t time_ns,
                                   const char *comm, struct job *job)
{
    struct context *context = registry_add_context(tracking->registry, (struct ancestry){0}, pid, time_ns, comm, NULL);
    context->state = process;
    if (job)
        registry_move_context(tracking->registry, context, job);
    return context;
}

static struct tracked *end_context(struct tracking *tracking, struct context *context, bool has_ended)
{
    struct tracked *process = tracked_of(context);
    uint64_t time_ns = has_ended ? tracking->applied_ns : clock_now_ns();
    announce(tracking->announcer, (struct announcement){PROCESS_PROGRAM_ENDING, .time_ns = time_ns, .context = context,
                                                        .has_ended = has_ended});
    registry_remove_context(tracking->registry, context);
    g_ptr_array_set_size(process->mapped, 0);
    return process;
}

void processes_remove(struct tracking *tracking, struct context *context, bool has_ended)
{
    pid_t pid = context->pid;
    struct tracked *process = end_context(tracking, context, has_ended);
    announce(tracking->announcer, (struct announcement){PROCESS_GONE, .pid = pid});
    fd_clear(&process->root_fd);
    g_ptr_array_unref(process->mapped);
    g_free(process);
}

/* Keeps the root that it had if the process is already gone. */
static void refresh_root(struct tracked *process, pid_t tid)
{
    int root_fd = proc_open_root(tid, NULL);
    if (root_fd < 0)
        return;
    fd_clear(&process->root_fd);
    process->root_fd = root_fd;
}

/* An exiting thread would never be removed: its exit's record may be past, or it has no perf events to write one. */
static void drop_exiting(GArray *threads)
{
    for (size_t i = threads->len; i-- > 0;) {
        if (g_array_index(threads, struct proc_thread, i).is_exiting)
            g_array_remove_index(threads, i);
    }
}

static void scan_threads(struct tracking *tracking, struct context *context, const GArray *threads)
{
    g_autoptr(GHashTable) live = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < threads->len; i++) {
        const struct proc_thread *thread = &g_array_index(threads, struct proc_thread, i);
        g_hash_table_add(live, GINT_TO_POINTER(thread->tid));
        if (!registry_find_thread(tracking->registry, thread->tid))
            registry_add_invocation(tracking->registry, context, thread->tid, thread->comm, NULL);
    }
    g_autoptr(GList) known = g_hash_table_get_values(context->invocations);
    for (GList *link = known; link; link = link->next) {
        struct invocation *invocation = link->data;
        if (!g_hash_table_contains(live, GINT_TO_POINTER(invocation->tid)))
            registry_remove_invocation(tracking->registry, invocation);
    }
}

static bool scan(struct tracking *tracking, struct context *context, uint64_t time_ns, GError **error)
{
    struct tracked *process = tracked_of(context);
    process->scanned_ns = clock_now_ns();
    g_autoptr(GArray) threads = proc_list_named_threads(context->pid, error);
    if (!threads)
        return false;
    if (tracking->hears_changes)
        drop_exiting(threads);
    if (!threads->len)
        return fail(error, STATUS_NOT_FOUND, "process %d has exited", context->pid);
    scan_threads(tracking, context, threads);
    refresh_root(process, context_live_thread(context));
    jobs_place(tracking->jobs, context);
    return mappings_scan(tracking, context, time_ns, error);
}

struct context *processes_adopt(struct tracking *tracking, pid_t pid, GError **error)
{
    struct proc_status status;
    if (!proc_read_status(pid, &status, error))
        return NULL;
    if (status.is_kernel_thread) {
        error_set(error, STATUS_INVALID_ARGUMENT, "%d is a kernel thread; record -a samples those too", pid);
        return NULL;
    }
    struct context *context = add_context(tracking, process_create(), pid, clock_now_ns(), status.comm, NULL);
    tracked_of(context)->has_shadow_stack = shadow_stack_is_on(pid);
    if (!scan(tracking, context, 0, error)) {
        processes_remove(tracking, context, true);
        return NULL;
    }
    announce(tracking->announcer, (struct announcement){PROCESS_BEGAN, .context = context});
    return context;
}

bool processes_refresh(struct tracking *tracking, struct context *context, uint64_t time_ns)
{
    struct proc_status status;
    if (proc_read_status(context->pid, &status, NULL))
        g_strlcpy(context->comm, status.comm, sizeof(context->comm));
    bool is_there = scan(tracking, context, time_ns, NULL);
    if (!is_there)
        processes_remove(tracking, context, true);
    return is_there;
}

static const char *name_of_thread(struct tracking *tracking, pid_t tid, const struct context *context)
{
    const struct invocation *invocation = registry_find_thread(tracking->registry, tid);
    return invocation ? invocation->comm : context->comm;
}

static void fork_process(struct tracking *tracking, struct context *parent, const struct change *change)
{
    struct tracked *parent_state = parent->state;
    if (!tracking->follows_forks) {
        announce(tracking->announcer, (struct announcement){PROCESS_FORKED_STRAY, .context = parent});
        return;
    }
    const char *comm = name_of_thread(tracking, change->parent_tid, parent);
    struct tracked *process = process_create();
    process->root_fd = fcntl(parent_state->root_fd, F_DUPFD_CLOEXEC, 0);
    process->was_seen_starting = parent_state->was_seen_starting;
    g_ptr_array_extend(process->mapped, parent_state->mapped, NULL, NULL);
    struct context *child = add_context(tracking, process, change->pid, change->time_ns, comm, parent->job);
    registry_add_invocation(tracking->registry, child, change->tid, comm, NULL);
    registry_inherit(tracking->registry, child, parent);
    announce(tracking->announcer, (struct announcement){PROCESS_BEGAN, .context = child, .parent = parent});
}

static void exec_process(struct tracking *tracking, struct context *before, const struct change *change)
{
    struct job *job = before->job;
    bool has_new_main_thread = !context_has_main_thread(before);
    struct tracked *process = end_context(tracking, before, true);
    if (has_new_main_thread)
        announce(tracking->announcer, (struct announcement){PROCESS_NEW_MAIN_THREAD, .pid = change->pid});
    process->was_seen_starting = true;
    struct context *context = add_context(tracking, process, change->pid, change->time_ns, change->name, job);
    registry_add_invocation(tracking->registry, context, change->tid, change->name, NULL);
    refresh_root(process, change->tid);
}

static void fork_thread(struct tracking *tracking, struct context *context, const struct change *change)
{
    const char *comm = name_of_thread(tracking, change->parent_tid, context);
    registry_add_invocation(tracking->registry, context, change->tid, comm, NULL);
    announce(tracking->announcer, (struct announcement){PROCESS_THREAD_BEGAN, .tid = change->tid, .context = context});
}

static void exit_thread(struct tracking *tracking, struct context *context, pid_t tid)
{
    struct invocation *invocation = g_hash_table_lookup(context->invocations, GINT_TO_POINTER(tid));
    if (!invocation)
        return;
    registry_remove_invocation(tracking->registry, invocation);
    announce(tracking->announcer, (struct announcement){PROCESS_THREAD_ENDED, .tid = tid, .context = context});
    if (!g_hash_table_size(context->invocations))
        processes_remove(tracking, context, true);
}

static void rename_thread(struct context *context, const struct change *change)
{
    struct invocation *invocation = g_hash_table_lookup(context->invocations, GINT_TO_POINTER(change->tid));
    if (invocation)
        g_strlcpy(invocation->comm, change->name, sizeof(invocation->comm));
    if (change->tid == change->pid)
        g_strlcpy(context->comm, change->name, sizeof(context->comm));
}

/* An exec is always followed by a mapping. An exit in its place means only that the kernel closed the perf events. */
static bool is_cut_off(struct tracked *process, const struct change *change)
{
    bool was_in_exec = process->is_in_exec;
    process->is_in_exec = change->kind == CHANGE_EXEC;
    return was_in_exec && change->kind == CHANGE_EXIT;
}

/* `namesake` had the child's id, so its end was lost; or it is NULL. */
static enum change_outcome apply_birth(struct tracking *tracking, struct context *namesake, const struct change *change)
{
    if (namesake)
        processes_remove(tracking, namesake, true);
    struct context *parent = registry_find_process(tracking->registry, change->parent_pid);
    if (!parent)
        return CHANGE_OF_STRANGER;
    fork_process(tracking, parent, change);
    return CHANGE_APPLIED;
}

enum change_outcome processes_apply(struct tracking *tracking, const struct change *change)
{
    tracking->applied_ns = change->time_ns;
    struct context *context = registry_find_process(tracking->registry, change->pid);
    if (context && is_cut_off(tracked_of(context), change))
        return CHANGE_CUT_OFF;
    if (context && change->time_ns < tracked_of(context)->scanned_ns)
        return CHANGE_APPLIED;
    if (change->kind == CHANGE_FORK && change->pid != change->parent_pid)
        return apply_birth(tracking, context, change);
    if (!context)
        return change->kind == CHANGE_EXEC ? CHANGE_OF_STRANGER : CHANGE_APPLIED;
    switch (change->kind) {
    case CHANGE_FORK:
        fork_thread(tracking, context, change);
        break;
    case CHANGE_EXEC:
        exec_process(tracking, context, change);
        break;
    case CHANGE_RENAME:
        rename_thread(context, change);
        break;
    case CHANGE_MAPPING:
        mappings_add(tracking, context, &change->mapping, change->time_ns);
        break;
    case CHANGE_EXIT:
        exit_thread(tracking, context, change->tid);
        break;
    }
    return CHANGE_APPLIED;
}

void processes_forget_past(struct tracking *tracking, uint64_t handled_ns)
{
    /* A record can be a little older than the one before it, so the last second is kept. */
    uint64_t before_ns = handled_ns - MIN(handled_ns, NS_PER_SECOND);
    g_autoptr(GPtrArray) contexts = registry_contexts(tracking->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        const struct context *context = contexts->pdata[i];
        region_map_prune(context->mappings, before_ns);
        region_map_prune(context->generated, before_ns);
    }
    registry_prune_jobs(tracking->registry);
}
