#include "engine/processes.h"

#include <fcntl.h>

#include "arch/shadow_stacks.h"
#include "base/clock.h"
#include "engine/calls.h"
#include "engine/copy_guard.h"
#include "engine/debuggers.h"
#include "engine/jit_watch.h"
#include "engine/jobs.h"
#include "engine/loader_gates.h"
#include "engine/mappings.h"
#include "engine/probes.h"
#include "engine/sleepers.h"
#include "engine/tallies.h"
#include "engine/targets.h"
#include "engine/watchdog.h"

static bool has_main_thread(const struct context *context)
{
    return g_hash_table_contains(context->invocations, GINT_TO_POINTER(context->pid));
}

pid_t processes_live_thread(const struct context *context)
{
    void *tid = GINT_TO_POINTER(context->pid);
    if (!has_main_thread(context)) {
        GHashTableIter threads;
        g_hash_table_iter_init(&threads, context->invocations);
        g_hash_table_iter_next(&threads, &tid, NULL);
    }
    return GPOINTER_TO_INT(tid);
}

static struct process *process_create(void)
{
    struct process *process = g_new(struct process, 1);
    *process = (struct process){.root_fd = -1, .mapped = g_ptr_array_new()};
    return process;
}

static struct context *add_context(struct engine *engine, struct process *process, pid_t pid, uint64_t time_ns,
                                   const char *comm, struct job *job)
{
    struct context *context = registry_add_context(engine->registry, (struct ancestry){0}, pid, time_ns, comm, NULL);
    context->state = process;
    if (job)
        registry_move_context(engine->registry, context, job);
    return context;
}

static struct process *end_context(struct engine *engine, struct context *context, bool has_ended)
{
    struct process *process = context->state;
    calls_end_context(engine, context, has_ended);
    if (engine->jit)
        jit_watch_end_context(engine->jit, context);
    probes_end_context(engine, context);
    registry_remove_context(engine->registry, context);
    g_ptr_array_set_size(process->mapped, 0);
    return process;
}

static void detach_uprobes(struct engine *engine, pid_t pid)
{
    if (!engine->programs)
        return;
    probes_detach_process(engine, pid);
    loader_gates_detach(engine->gates, pid);
    copy_guard_forget_process(engine->copy_guard, pid);
    debuggers_forget(watchdog_debuggers(engine->watchdog), pid);
}

static void follow_threads(struct engine *engine, const struct context *context)
{
    if (!has_main_thread(context) && !uprobe_set_follow_threads(engine->uprobes, context->pid))
        tally_trouble(engine, "threads that could not be probed after their main thread exited", 1);
}

void processes_remove(struct engine *engine, struct context *context, bool has_ended)
{
    pid_t pid = context->pid;
    struct process *process = end_context(engine, context, has_ended);
    detach_uprobes(engine, pid);
    targets_forget(engine, pid);
    fd_clear(&process->root_fd);
    g_ptr_array_unref(process->mapped);
    g_free(process);
}

/* Keeps the root that it had if the process is already gone. */
static void refresh_root(struct process *process, pid_t tid)
{
    int root_fd = proc_open_root(tid, NULL);
    if (root_fd < 0)
        return;
    fd_clear(&process->root_fd);
    process->root_fd = root_fd;
}

static void scan_threads(struct engine *engine, struct context *context, const GArray *threads)
{
    g_autoptr(GHashTable) live = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < threads->len; i++) {
        const struct proc_thread *thread = &g_array_index(threads, struct proc_thread, i);
        g_hash_table_add(live, GINT_TO_POINTER(thread->tid));
        if (!registry_find_thread(engine->registry, thread->tid))
            registry_add_invocation(engine->registry, context, thread->tid, thread->comm, NULL);
    }
    g_autoptr(GList) known = g_hash_table_get_values(context->invocations);
    for (GList *link = known; link; link = link->next) {
        struct invocation *invocation = link->data;
        if (!g_hash_table_contains(live, GINT_TO_POINTER(invocation->tid)))
            registry_remove_invocation(engine->registry, invocation);
    }
}

static bool scan(struct engine *engine, struct context *context, uint64_t time_ns, GError **error)
{
    struct process *process = context->state;
    process->scanned_ns = clock_now_ns();
    g_autoptr(GArray) threads = proc_list_named_threads(context->pid, error);
    if (!threads)
        return false;
    if (!threads->len)
        return fail(error, STATUS_NOT_FOUND, "process %d has exited", context->pid);
    scan_threads(engine, context, threads);
    refresh_root(process, processes_live_thread(context));
    jobs_place(engine, context);
    return mappings_scan(engine, context, time_ns, error);
}

struct context *processes_adopt(struct engine *engine, pid_t pid, GError **error)
{
    struct proc_status status;
    if (!proc_read_status(pid, &status, error))
        return NULL;
    if (status.is_kernel_thread) {
        error_set(error, STATUS_INVALID_ARGUMENT, "%d is a kernel thread; record -a samples those too", pid);
        return NULL;
    }
    struct context *context = add_context(engine, process_create(), pid, clock_now_ns(), status.comm, NULL);
    ((struct process *)context->state)->has_shadow_stack = shadow_stack_is_on(pid);
    if (!scan(engine, context, 0, error)) {
        processes_remove(engine, context, true);
        return NULL;
    }
    probes_begin_process(engine, context);
    return context;
}

/* The process may have run another program since it was last seen. False if it is gone. */
static bool refresh(struct engine *engine, struct context *context, uint64_t time_ns)
{
    struct proc_status status;
    if (proc_read_status(context->pid, &status, NULL))
        g_strlcpy(context->comm, status.comm, sizeof(context->comm));
    return scan(engine, context, time_ns, NULL);
}

void processes_rescan(struct engine *engine)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(engine->registry);
    for (size_t i = 0; i < contexts->len; i++) {
        if (!refresh(engine, contexts->pdata[i], clock_now_ns()))
            processes_remove(engine, contexts->pdata[i], true);
    }
    targets_rescan(engine);
}

static const char *name_of_thread(struct engine *engine, pid_t tid, const struct context *context)
{
    const struct invocation *invocation = registry_find_thread(engine->registry, tid);
    return invocation ? invocation->comm : context->comm;
}

static void fork_process(struct engine *engine, struct context *parent, const struct change *change)
{
    struct process *parent_state = parent->state;
    if (!engine_probes_everyone(engine)) {
        parent_state->has_stray_children = true;
        return;
    }
    const char *comm = name_of_thread(engine, change->parent_tid, parent);
    struct process *process = process_create();
    process->root_fd = fcntl(parent_state->root_fd, F_DUPFD_CLOEXEC, 0);
    process->was_seen_starting = parent_state->was_seen_starting;
    g_ptr_array_extend(process->mapped, parent_state->mapped, NULL, NULL);
    struct context *child = add_context(engine, process, change->pid, change->time_ns, comm, parent->job);
    registry_add_invocation(engine->registry, child, change->tid, comm, NULL);
    registry_inherit(engine->registry, child, parent);
    probes_begin_process(engine, child);
    if (engine->jit)
        jit_watch_forked(engine->jit, child, parent);
}

static void exec_process(struct engine *engine, struct context *before, const struct change *change)
{
    struct job *job = before->job;
    bool has_new_main_thread = !has_main_thread(before);
    struct process *process = end_context(engine, before, true);
    /* A link's pid filter holds on to the old main thread, so the probes are attached anew as their files come. */
    if (has_new_main_thread)
        detach_uprobes(engine, change->pid);
    process->was_seen_starting = true;
    struct context *context = add_context(engine, process, change->pid, change->time_ns, change->name, job);
    registry_add_invocation(engine->registry, context, change->tid, change->name, NULL);
    refresh_root(process, change->tid);
}

static void exit_thread(struct engine *engine, struct context *context, pid_t tid)
{
    struct invocation *invocation = g_hash_table_lookup(context->invocations, GINT_TO_POINTER(tid));
    if (!invocation)
        return;
    sleepers_forget(engine, tid);
    registry_remove_invocation(engine->registry, invocation);
    if (!g_hash_table_size(context->invocations))
        processes_remove(engine, context, true);
    else
        follow_threads(engine, context);
}

static void rename_thread(struct context *context, const struct change *change)
{
    struct invocation *invocation = g_hash_table_lookup(context->invocations, GINT_TO_POINTER(change->tid));
    if (invocation)
        g_strlcpy(invocation->comm, change->name, sizeof(invocation->comm));
    if (change->tid == change->pid)
        g_strlcpy(context->comm, change->name, sizeof(context->comm));
}

/* A new program is mapped before anything else happens, so an exit in place of that is only the end of the events. */
static bool is_cut_off(struct process *process, const struct change *change)
{
    bool was_in_exec = process->is_in_exec;
    process->is_in_exec = change->kind == CHANGE_EXEC;
    return was_in_exec && change->kind == CHANGE_EXIT;
}

/* The kernel takes a process's perf events away at an exec that makes it undumpable, as one of a setuid program does.
 */
static void reconnect(struct engine *engine, struct context *context, uint64_t time_ns)
{
    /* A wide run's events belong to the CPUs, and go on. */
    if (engine->options.wide)
        return;
    tally_trouble(engine, "gaps in watching, from the exec of a setuid or unreadable program until snag noticed", 1);
    if (!programs_have_multi(engine->programs))
        detach_uprobes(engine, context->pid);
    if (targets_watch_again(engine, context->pid) && refresh(engine, context, time_ns))
        probes_begin_process(engine, context);
    else
        processes_remove(engine, context, true);
}

void processes_apply(struct engine *engine, const struct change *change)
{
    struct context *context = registry_find_process(engine->registry, change->pid);
    if (context && is_cut_off(context->state, change)) {
        reconnect(engine, context, change->time_ns);
        return;
    }
    if (context && change->time_ns < ((struct process *)context->state)->scanned_ns)
        return;
    if (change->kind == CHANGE_FORK && change->pid != change->parent_pid) {
        struct context *parent = registry_find_process(engine->registry, change->parent_pid);
        /* The id is in use again, so the end of the process that had it was lost. */
        if (context)
            processes_remove(engine, context, true);
        if (parent)
            fork_process(engine, parent, change);
        else
            targets_consider(engine, change->pid);
    } else if (!context) {
        if (change->kind == CHANGE_EXEC)
            targets_consider(engine, change->pid);
    } else if (change->kind == CHANGE_FORK) {
        registry_add_invocation(engine->registry, context, change->tid,
                                name_of_thread(engine, change->parent_tid, context), NULL);
        follow_threads(engine, context);
    } else if (change->kind == CHANGE_EXEC) {
        exec_process(engine, context, change);
    } else if (change->kind == CHANGE_RENAME) {
        rename_thread(context, change);
    } else if (change->kind == CHANGE_MAPPING) {
        mappings_add(engine, context, &change->mapping, change->time_ns);
    } else {
        exit_thread(engine, context, change->tid);
    }
}
