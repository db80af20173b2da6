#include "track/jobs.h"

#include "proc/jobs.h"

enum {
    MAX_REMEMBERED_PATHS = 4096
};

struct jobs {
    struct registry *registry;
    struct cgroups *cgroups; /* NULL, with the reason in `absence` */
    GError *absence;
    GHashTable *paths; /* cgroup id -> path */
};

struct jobs *jobs_create(struct registry *registry)
{
    struct jobs *jobs = g_new0(struct jobs, 1);
    jobs->registry = registry;
    jobs->cgroups = cgroups_open(&jobs->absence);
    jobs->paths = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return jobs;
}

void jobs_destroy(struct jobs *jobs)
{
    g_clear_pointer(&jobs->cgroups, cgroups_destroy);
    g_clear_error(&jobs->absence);
    g_hash_table_unref(jobs->paths);
    g_free(jobs);
}

struct cgroups *jobs_cgroups(struct jobs *jobs, GError **error)
{
    if (!jobs->cgroups)
        g_propagate_error(error, g_error_copy(jobs->absence));
    return jobs->cgroups;
}

static const char *remember(struct jobs *jobs, uint64_t id, char *path)
{
    if (g_hash_table_size(jobs->paths) >= MAX_REMEMBERED_PATHS)
        g_hash_table_remove_all(jobs->paths);
    g_hash_table_insert(jobs->paths, GSIZE_TO_POINTER(id), path);
    return path;
}

static void move_to(struct jobs *jobs, struct context *context, const char *path)
{
    struct job *job = jobs_add_cgroup(jobs->registry, jobs->cgroups, path);
    if (job)
        registry_move_context(jobs->registry, context, job);
}

void jobs_place(struct jobs *jobs, struct context *context)
{
    g_autofree char *path = jobs->cgroups ? cgroups_path_of_process(context->pid) : NULL;
    if (!path)
        return;
    move_to(jobs, context, path);
    /* The cgroup may be gone by the time that its samples are read. */
    if (context->job)
        remember(jobs, context->job->id, g_steal_pointer(&path));
}

const char *jobs_observe(struct jobs *jobs, struct context *context, uint64_t cgroup_id)
{
    if (!jobs->cgroups || !cgroup_id)
        return "";
    const char *path = g_hash_table_lookup(jobs->paths, GSIZE_TO_POINTER(cgroup_id));
    if (!path)
        path = remember(jobs, cgroup_id, cgroups_path_of_id(jobs->cgroups, cgroup_id) ?: g_strdup(""));
    if (*path && context && (!context->job || context->job->id != cgroup_id))
        move_to(jobs, context, path);
    return path;
}
