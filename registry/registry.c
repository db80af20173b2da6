#include "registry/registry.h"

#include <inttypes.h>

struct observer {
    registry_observer *notify;
    void *user;
};

struct registry {
    uint64_t last_id;
    struct job top; /* holds the outermost jobs and the processes without one; nothing points back to it */
    GHashTable *jobs, *contexts, *invocations; /* by id */
    GHashTable *processes, *threads;           /* by pid and by tid */
    GArray *observers;
};

static void job_deinit(struct job *job)
{
    g_free(job->name);
    g_ptr_array_unref(job->children);
    g_ptr_array_unref(job->contexts);
}

static void job_destroy(void *job)
{
    job_deinit(job);
    g_free(job);
}

static struct job empty_job(uint64_t id, const char *name, struct job *parent)
{
    return (struct job){id, g_strdup(name), parent, g_ptr_array_new_with_free_func(job_destroy), g_ptr_array_new()};
}

static struct job *job_or_top(struct registry *registry, struct job *job)
{
    return job ? job : &registry->top;
}

struct registry *registry_create(void)
{
    struct registry *registry = g_new(struct registry, 1);
    *registry = (struct registry){.top = empty_job(0, NULL, NULL),
                                  .jobs = g_hash_table_new(g_int64_hash, g_int64_equal),
                                  .contexts = g_hash_table_new(g_int64_hash, g_int64_equal),
                                  .invocations = g_hash_table_new(g_int64_hash, g_int64_equal),
                                  .processes = g_hash_table_new(NULL, NULL),
                                  .threads = g_hash_table_new(NULL, NULL),
                                  .observers = g_array_new(false, false, sizeof(struct observer))};
    return registry;
}

void registry_destroy(struct registry *registry)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(registry);
    for (unsigned i = 0; i < contexts->len; i++)
        registry_remove_context(registry, contexts->pdata[i]);
    job_deinit(&registry->top);
    g_hash_table_unref(registry->jobs);
    g_hash_table_unref(registry->contexts);
    g_hash_table_unref(registry->invocations);
    g_hash_table_unref(registry->processes);
    g_hash_table_unref(registry->threads);
    g_array_unref(registry->observers);
    g_free(registry);
}

uint64_t registry_next_id(struct registry *registry)
{
    return ++registry->last_id;
}

void registry_observe(struct registry *registry, registry_observer *observer, void *user)
{
    g_array_append_vals(registry->observers, &(struct observer){observer, user}, 1);
}

void registry_unobserve(struct registry *registry, registry_observer *observer, void *user)
{
    for (unsigned i = registry->observers->len; i--;) {
        const struct observer *known = &g_array_index(registry->observers, struct observer, i);
        if (known->notify == observer && known->user == user)
            g_array_remove_index(registry->observers, i);
    }
}

static void announce(struct registry *registry, struct registry_change change)
{
    bool is_addition = change.kind == CONTEXT_ADDED || change.kind == MODULE_ADDED || change.kind == INVOCATION_ADDED;
    for (unsigned i = 0; i < registry->observers->len; i++) {
        unsigned index = is_addition ? i : registry->observers->len - 1 - i;
        struct observer observer = g_array_index(registry->observers, struct observer, index);
        observer.notify(observer.user, &change);
    }
}

/* The job that an ancestry leads to, which is NULL for the top. */
static bool follow_ancestry(struct registry *registry, struct ancestry ancestry, struct job **job, GError **error)
{
    *job = NULL;
    for (size_t i = 0; i < ancestry.depth; i++) {
        struct job *child = registry_find_job(registry, ancestry.ids[i]);
        if (!child || child->parent != *job)
            return fail(error, STATUS_NOT_FOUND, "there is no job %" PRIu64 " at depth %zu", ancestry.ids[i], i);
        *job = child;
    }
    return true;
}

struct job *registry_add_job(struct registry *registry, struct ancestry parent, uint64_t id, const char *name,
                             GError **error)
{
    struct job *above;
    if (!follow_ancestry(registry, parent, &above, error))
        return NULL;
    if (registry_find_job(registry, id)) {
        error_set(error, STATUS_ALREADY_EXISTS, "job %" PRIu64 " is known already", id);
        return NULL;
    }
    struct job *job = g_new(struct job, 1);
    *job = empty_job(id, name, above);
    g_ptr_array_add(job_or_top(registry, above)->children, job);
    g_hash_table_insert(registry->jobs, &job->id, job);
    return job;
}

struct job *registry_find_job(struct registry *registry, uint64_t id)
{
    return g_hash_table_lookup(registry->jobs, &id);
}

static void prune_below(struct registry *registry, struct job *job)
{
    for (unsigned i = job->children->len; i--;) {
        struct job *child = job->children->pdata[i];
        prune_below(registry, child);
        if (!child->children->len && !child->contexts->len) {
            g_hash_table_remove(registry->jobs, &child->id);
            g_ptr_array_remove_index(job->children, i);
        }
    }
}

void registry_prune_jobs(struct registry *registry)
{
    prune_below(registry, &registry->top);
}

static void release_module(void *module)
{
    module_unref(module);
}

struct context *registry_add_context(struct registry *registry, struct ancestry job, pid_t pid, uint64_t start_ns,
                                     const char *comm, GError **error)
{
    struct job *holder;
    if (!follow_ancestry(registry, job, &holder, error))
        return NULL;
    if (registry_find_process(registry, pid)) {
        error_set(error, STATUS_ALREADY_EXISTS, "process %d is known already", pid);
        return NULL;
    }
    struct context *context = g_new(struct context, 1);
    *context = (struct context){.id = registry_next_id(registry),
                                .pid = pid,
                                .start_ns = start_ns,
                                .job = holder,
                                .invocations = g_hash_table_new(NULL, NULL),
                                .modules = g_hash_table_new_full(NULL, NULL, release_module, NULL),
                                .mappings = region_map_create(),
                                .generated = region_map_create()};
    g_snprintf(context->comm, COMM_SIZE, "%.*s", COMM_SIZE - 1, comm);
    g_ptr_array_add(job_or_top(registry, holder)->contexts, context);
    g_hash_table_insert(registry->contexts, &context->id, context);
    g_hash_table_insert(registry->processes, GINT_TO_POINTER(pid), context);
    announce(registry, (struct registry_change){CONTEXT_ADDED, .context = context});
    return context;
}

void registry_move_context(struct registry *registry, struct context *context, struct job *job)
{
    if (context->job == job)
        return;
    g_ptr_array_remove(job_or_top(registry, context->job)->contexts, context);
    g_ptr_array_add(job_or_top(registry, job)->contexts, context);
    context->job = job;
}

void registry_remove_context(struct registry *registry, struct context *context)
{
    g_autoptr(GPtrArray) invocations = context_invocations(context);
    for (unsigned i = 0; i < invocations->len; i++)
        registry_remove_invocation(registry, invocations->pdata[i]);
    g_autoptr(GPtrArray) modules = context_modules(context);
    for (unsigned i = modules->len; i--;)
        registry_remove_module(registry, context, modules->pdata[i]);
    announce(registry, (struct registry_change){CONTEXT_REMOVED, .context = context});

    g_hash_table_remove(registry->contexts, &context->id);
    g_hash_table_remove(registry->processes, GINT_TO_POINTER(context->pid));
    g_ptr_array_remove(job_or_top(registry, context->job)->contexts, context);
    g_hash_table_unref(context->invocations);
    g_hash_table_unref(context->modules);
    region_map_destroy(context->mappings);
    region_map_destroy(context->generated);
    g_free(context);
}

struct context *registry_find_process(struct registry *registry, pid_t pid)
{
    return g_hash_table_lookup(registry->processes, GINT_TO_POINTER(pid));
}

struct context *registry_find_context(struct registry *registry, uint64_t id)
{
    return g_hash_table_lookup(registry->contexts, &id);
}

size_t registry_context_count(const struct registry *registry)
{
    return g_hash_table_size(registry->contexts);
}

static int compare_ids(const void *a, const void *b, void *id_offset)
{
    uint64_t left = G_STRUCT_MEMBER(uint64_t, *(void *const *)a, GPOINTER_TO_SIZE(id_offset));
    uint64_t right = G_STRUCT_MEMBER(uint64_t, *(void *const *)b, GPOINTER_TO_SIZE(id_offset));
    return (left > right) - (left < right);
}

static GPtrArray *values_by_id(GHashTable *table, size_t id_offset)
{
    GPtrArray *values = g_ptr_array_sized_new(g_hash_table_size(table));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);)
        g_ptr_array_add(values, value);
    g_ptr_array_sort_with_data(values, compare_ids, GSIZE_TO_POINTER(id_offset));
    return values;
}

GPtrArray *registry_contexts(struct registry *registry)
{
    return values_by_id(registry->contexts, offsetof(struct context, id));
}

GPtrArray *context_modules(const struct context *context)
{
    return values_by_id(context->modules, offsetof(struct module, id));
}

GPtrArray *context_invocations(const struct context *context)
{
    return values_by_id(context->invocations, offsetof(struct invocation, id));
}

static bool walk_job(const struct job *job, GArray *path, registry_visitor *visit, void *user, GError **error)
{
    for (unsigned i = 0; i < job->contexts->len; i++)
        if (!visit(user, job->contexts->pdata[i], (struct ancestry){(const uint64_t *)path->data, path->len}, error))
            return false;
    for (unsigned i = 0; i < job->children->len; i++) {
        const struct job *child = job->children->pdata[i];
        g_array_append_val(path, child->id);
        if (!walk_job(child, path, visit, user, error))
            return false;
        g_array_set_size(path, path->len - 1);
    }
    return true;
}

bool registry_walk(struct registry *registry, registry_visitor *visit, void *user, GError **error)
{
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(uint64_t));
    return walk_job(&registry->top, path, visit, user, error);
}

struct invocation *registry_add_invocation(struct registry *registry, struct context *context, pid_t tid,
                                           const char *comm, GError **error)
{
    if (registry_find_thread(registry, tid)) {
        error_set(error, STATUS_ALREADY_EXISTS, "thread %d is known already", tid);
        return NULL;
    }
    struct invocation *invocation = g_new(struct invocation, 1);
    *invocation = (struct invocation){.id = registry_next_id(registry), .tid = tid, .context = context};
    g_snprintf(invocation->comm, COMM_SIZE, "%.*s", COMM_SIZE - 1, comm);
    g_hash_table_insert(context->invocations, GINT_TO_POINTER(tid), invocation);
    g_hash_table_insert(registry->threads, GINT_TO_POINTER(tid), invocation);
    g_hash_table_insert(registry->invocations, &invocation->id, invocation);
    announce(registry, (struct registry_change){INVOCATION_ADDED, context, .invocation = invocation});
    return invocation;
}

void registry_remove_invocation(struct registry *registry, struct invocation *invocation)
{
    announce(registry, (struct registry_change){INVOCATION_REMOVED, invocation->context, .invocation = invocation});
    g_hash_table_remove(invocation->context->invocations, GINT_TO_POINTER(invocation->tid));
    g_hash_table_remove(registry->threads, GINT_TO_POINTER(invocation->tid));
    g_hash_table_remove(registry->invocations, &invocation->id);
    g_free(invocation);
}

struct invocation *registry_find_thread(struct registry *registry, pid_t tid)
{
    return g_hash_table_lookup(registry->threads, GINT_TO_POINTER(tid));
}

struct invocation *registry_find_invocation(struct registry *registry, uint64_t id)
{
    return g_hash_table_lookup(registry->invocations, &id);
}

void registry_add_module(struct registry *registry, struct context *context, struct module *module)
{
    if (g_hash_table_contains(context->modules, module))
        return;
    if (!module->id)
        module->id = registry_next_id(registry);
    g_hash_table_add(context->modules, module_ref(module));
    announce(registry, (struct registry_change){MODULE_ADDED, context, .module = module});
}

void registry_remove_module(struct registry *registry, struct context *context, struct module *module)
{
    if (!g_hash_table_contains(context->modules, module))
        return;
    announce(registry, (struct registry_change){MODULE_REMOVED, context, .module = module});
    g_hash_table_remove(context->modules, module);
}

static void inherit_regions(struct region_map *child, const struct region_map *parent)
{
    g_autoptr(GArray) regions = region_map_list(parent, 0, UINT64_MAX);
    for (unsigned i = 0; i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        region_map_add(child, region->start, region->end, 0, region->module);
    }
}

void registry_inherit(struct registry *registry, struct context *child, const struct context *parent)
{
    /* Regions first: whoever hears of a module looks where it lies. */
    inherit_regions(child->mappings, parent->mappings);
    inherit_regions(child->generated, parent->generated);
    g_autoptr(GPtrArray) modules = context_modules(parent);
    for (unsigned i = 0; i < modules->len; i++)
        registry_add_module(registry, child, modules->pdata[i]);
}

bool context_has_main_thread(const struct context *context)
{
    return g_hash_table_contains(context->invocations, GINT_TO_POINTER(context->pid));
}

pid_t context_live_thread(const struct context *context)
{
    void *tid = GINT_TO_POINTER(context->pid);
    if (!context_has_main_thread(context)) {
        GHashTableIter threads;
        g_hash_table_iter_init(&threads, context->invocations);
        g_hash_table_iter_next(&threads, &tid, NULL);
    }
    return GPOINTER_TO_INT(tid);
}
