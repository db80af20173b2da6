#include "proc/jobs.h"

#include <string.h>

struct job *jobs_add_cgroup(struct registry *registry, struct cgroups *cgroups, const char *path)
{
    if (!path)
        return NULL;
    g_auto(GStrv) names = g_strsplit(g_str_equal(path, "/") ? "" : path + 1, "/", 0);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    g_autofree char *prefix = g_strdup("/");
    for (char **next = names;; next++) {
        /* What lies above a mount has no id here, so the topmost job is named by its whole path. */
        uint64_t id = cgroups_id_of_path(cgroups, prefix);
        struct job *job = id ? registry_find_job(registry, id) : NULL;
        if (id && !job)
            job = registry_add_job(registry, (struct ancestry){(const uint64_t *)ids->data, ids->len}, id,
                                   ids->len ? next[-1] : prefix, NULL);
        if (!*next || (!job && ids->len))
            return job;
        if (job)
            g_array_append_val(ids, id);
        g_autofree char *above = prefix;
        prefix = g_build_filename(above, *next, NULL);
    }
}

char *job_path(const struct job *job)
{
    g_autofree char *above = job->parent ? job_path(job->parent) : NULL;
    return g_build_filename(above ? above : "", job->name, NULL);
}
