#include <stdio.h>
#include <stdlib.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/target.h"
#include "output/json.h"
#include "proc/jobs.h"
#include "proc/proc.h"

enum {
    INDENT = 2,
    MAX_DEPTH = 64, /* further generations are indented no more */
};

struct listing {
    struct registry *registry;
    struct cgroups *cgroups; /* NULL without cgroup v2; the processes then stand at the top */
    GHashTable *parents;     /* pid -> its parent's */
    GHashTable *children;    /* struct context -> GPtrArray of those that it has started in its own job */
    GHashTable *printed_jobs;
    bool json;
};

static void listing_deinit(struct listing *listing)
{
    registry_destroy(listing->registry);
    cgroups_destroy(listing->cgroups);
    g_hash_table_unref(listing->parents);
    g_hash_table_unref(listing->children);
    g_hash_table_unref(listing->printed_jobs);
}

static struct context *add_context(struct listing *listing, pid_t pid, GError **error)
{
    struct context *context = registry_find_process(listing->registry, pid);
    struct proc_status status;
    if (context || !proc_read_status(pid, &status, error))
        return context;
    context = registry_add_context(listing->registry, (struct ancestry){0}, pid, 0, status.comm, error);
    g_hash_table_insert(listing->parents, GINT_TO_POINTER(pid), GINT_TO_POINTER(status.parent));
    g_autofree char *cgroup = listing->cgroups ? cgroups_path_of_process(pid) : NULL;
    registry_move_context(listing->registry, context, jobs_add_cgroup(listing->registry, listing->cgroups, cgroup));
    return context;
}

static bool add_thread(struct listing *listing, pid_t tid, GError **error)
{
    struct proc_status status;
    struct context *context = proc_read_status(tid, &status, error) ? add_context(listing, status.pid, error) : NULL;
    if (context)
        registry_add_invocation(listing->registry, context, tid, status.comm, NULL);
    return context;
}

static bool add_process(struct listing *listing, pid_t pid, GError **error)
{
    struct proc_status status;
    g_autoptr(GArray) tids = proc_read_status(pid, &status, error) ? proc_list_threads(pid, error) : NULL;
    if (!tids)
        return false;
    if (status.pid != pid)
        return fail(error, STATUS_INVALID_ARGUMENT, "%d is a thread of process %d; use -t %d or -p %d", pid, status.pid,
                    pid, status.pid);
    for (unsigned i = 0; i < tids->len; i++)
        add_thread(listing, g_array_index(tids, pid_t, i), NULL);
    return add_context(listing, pid, error);
}

/* Nobody named these, so one that has ended meanwhile is no error. Takes over `pids`, which may be NULL. */
static bool add_found(struct listing *listing, GArray *pids)
{
    g_autoptr(GArray) found = pids;
    for (unsigned i = 0; found && i < found->len; i++) {
        struct proc_status status;
        pid_t pid = g_array_index(found, pid_t, i);
        if (pid != getpid() && proc_read_status(pid, &status, NULL) && !status.is_kernel_thread)
            add_process(listing, pid, NULL);
    }
    return found;
}

static bool add_cgroup(struct listing *listing, const char *typed, GError **error)
{
    g_autofree char *path = cgroups_resolve(listing->cgroups, typed, error);
    return path && add_found(listing, cgroups_list_processes(listing->cgroups, path, error));
}

static bool add_descendants(struct listing *listing, GError **error)
{
    g_autoptr(GArray) pids = proc_list_processes(error);
    if (!pids)
        return false;
    /* Pids wrap around, so a child can come before its parent. */
    for (size_t known = 0; known < registry_context_count(listing->registry);) {
        known = registry_context_count(listing->registry);
        for (unsigned i = 0; i < pids->len; i++) {
            struct proc_status status;
            pid_t pid = g_array_index(pids, pid_t, i);
            if (pid != getpid() && !registry_find_process(listing->registry, pid) &&
                proc_read_status(pid, &status, NULL) && registry_find_process(listing->registry, status.parent))
                add_process(listing, pid, NULL);
        }
    }
    return true;
}

static bool add_target(struct listing *listing, const struct target *target, GError **error)
{
    if (target->all || (!target->pids && !target->tids && !target->cgroups))
        return add_found(listing, proc_list_processes(error));
    for (unsigned i = 0; target->pids && i < target->pids->len; i++)
        if (!add_process(listing, g_array_index(target->pids, pid_t, i), error))
            return false;
    for (unsigned i = 0; target->tids && i < target->tids->len; i++)
        if (!add_thread(listing, g_array_index(target->tids, pid_t, i), error))
            return false;
    for (unsigned i = 0; target->cgroups && i < target->cgroups->len; i++)
        if (!add_cgroup(listing, target->cgroups->pdata[i], error))
            return false;
    return !target->follow || add_descendants(listing, error);
}

static void append_line(GString *out, size_t depth, const char *kind, pid_t id, const char *name)
{
    g_string_append_printf(out, "%*s%s ", (int)depth * INDENT, "", kind);
    if (id)
        g_string_append_printf(out, "%d ", id);
    text_append_printable(out, name, -1);
    g_string_append_c(out, '\n');
}

static void append_job(const struct listing *listing, GString *out, const struct job *job, size_t depth)
{
    g_autofree char *path = job_path(job);
    if (!listing->json) {
        append_line(out, depth, "job", 0, path);
        return;
    }
    json_begin_event(out, "job");
    g_string_append_printf(json_key(out, "id"), "%" G_GUINT64_FORMAT, job->id);
    json_append_string(json_key(out, "path"), path);
    json_end_event(out);
}

static void append_process(const struct listing *listing, GString *out, const struct context *context, size_t depth)
{
    g_autoptr(GPtrArray) threads = context_invocations(context);
    bool is_cut;
    g_auto(GStrv) words =
        proc_command_line(threads->len ? ((struct invocation *)threads->pdata[0])->tid : context->pid, &is_cut);
    if (!listing->json) {
        g_autofree char *command = g_strjoinv(" ", words);
        g_autofree char *name = g_strconcat(context->comm, *command ? ": " : "", command, is_cut ? "..." : "", NULL);
        append_line(out, depth, "process", context->pid, name);
        return;
    }
    g_autofree char *path = context->job ? job_path(context->job) : NULL;
    json_begin_event(out, "process");
    g_string_append_printf(json_key(out, "pid"), "%d", context->pid);
    g_string_append_printf(json_key(out, "parent"), "%d",
                           GPOINTER_TO_INT(g_hash_table_lookup(listing->parents, GINT_TO_POINTER(context->pid))));
    json_append_string(json_key(out, "comm"), context->comm);
    append(json_key(out, "command"), "[");
    for (char **word = words; *word; word++) {
        append(out, word == words ? "" : ",");
        json_append_string(out, *word);
    }
    append(out, is_cut ? "],\"cut\":[\"command\"]" : "]");
    json_append_string(json_key(out, "job"), path);
    json_end_event(out);
}

static void append_threads(const struct listing *listing, GString *out, const struct context *context, size_t depth)
{
    g_autoptr(GPtrArray) threads = context_invocations(context);
    for (unsigned i = 0; i < threads->len; i++) {
        const struct invocation *thread = threads->pdata[i];
        if (listing->json) {
            json_begin_event(out, "thread");
            json_append_thread(out,
                               &(struct event_thread){.pid = context->pid, .tid = thread->tid, .comm = thread->comm});
            json_end_event(out);
        } else if (threads->len > 1 || thread->tid != context->pid) {
            append_line(out, depth, "thread", thread->tid, thread->comm);
        }
    }
}

/* NULL unless it is listed in the same job. */
static struct context *parent_of(const struct listing *listing, const struct context *context)
{
    pid_t pid = GPOINTER_TO_INT(g_hash_table_lookup(listing->parents, GINT_TO_POINTER(context->pid)));
    struct context *parent = registry_find_process(listing->registry, pid);
    return parent && parent->job == context->job ? parent : NULL;
}

static void link_children(struct listing *listing)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(listing->registry);
    for (unsigned i = 0; i < contexts->len; i++)
        g_hash_table_insert(listing->children, contexts->pdata[i], g_ptr_array_new());
    for (unsigned i = 0; i < contexts->len; i++) {
        struct context *parent = parent_of(listing, contexts->pdata[i]);
        if (parent)
            g_ptr_array_add(g_hash_table_lookup(listing->children, parent), contexts->pdata[i]);
    }
}

static void append_family(const struct listing *listing, GString *out, const struct context *context, size_t depth)
{
    append_process(listing, out, context, depth);
    append_threads(listing, out, context, depth + 1);
    const GPtrArray *children = g_hash_table_lookup(listing->children, context);
    for (unsigned i = 0; i < children->len; i++)
        append_family(listing, out, children->pdata[i], MIN(depth + 1, MAX_DEPTH));
}

static bool print_process(void *user, struct context *context, struct ancestry path, GError **error)
{
    struct listing *listing = user;
    if (parent_of(listing, context))
        return true;
    g_autoptr(GString) out = g_string_new(NULL);
    for (size_t depth = 0; depth < path.depth; depth++) {
        struct job *job = registry_find_job(listing->registry, path.ids[depth]);
        if (g_hash_table_add(listing->printed_jobs, job))
            append_job(listing, out, job, depth);
    }
    append_family(listing, out, context, path.depth);
    return fputs(out->str, stdout) >= 0 || fail_errno(error, "cannot write to stdout");
}

extern const struct command ps_command;

static int run_ps(int argc, char **argv, GError **error)
{
    auto_target target = {0};
    bool json = false;
    const struct option_spec options[] = {
        LIVE_TARGET_OPTIONS(target),
        {"json", 0, NULL, option_flag, &json, "one JSON object a line"},
        {0},
    };
    struct operands operands;
    if (!command_parse(&ps_command, options, argc, argv, &operands, error))
        return EXIT_FAILURE;
    if (operands.count || operands.command) {
        error_set(error, STATUS_USAGE, "ps shows what runs already, and takes only options such as -p PID");
        return EXIT_FAILURE;
    }
    __attribute__((cleanup(listing_deinit))) struct listing listing = {
        .registry = registry_create(),
        .cgroups = cgroups_open(target.cgroups ? error : NULL),
        .parents = g_hash_table_new(NULL, NULL),
        .children = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
        .printed_jobs = g_hash_table_new(NULL, NULL),
        .json = json,
    };
    if ((!listing.cgroups && target.cgroups) || !proc_check_mount(error) || !add_target(&listing, &target, error))
        return EXIT_FAILURE;
    link_children(&listing);
    return registry_walk(listing.registry, print_process, &listing, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command ps_command = {
    .name = "ps",
    .arguments = "[TARGET]",
    .summary = "show the tree of jobs, processes and threads",
    .details = "A job is a cgroup. Without a target, every process is shown but the kernel's own threads.\n"
               "This needs no privileges.\n\n"
               "examples:\n"
               "  snag ps\n"
               "  snag ps -f -p 1234\n"
               "  snag ps --json --cgroup /system.slice\n",
    .run = run_ps,
};
