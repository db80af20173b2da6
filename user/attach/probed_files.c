#include "attach/probed_files.h"

#include "track/files.h"

/* How much is kept that no target maps. */
enum {
    MAX_IDLE_FILES = 64,
    MAX_IDLE_SITES = MAX_SITES / 4,
};

struct probed_file {
    struct installation *installation; /* its probe's */
    GHashTable *attached;              /* pid, or 0 for all -> an array of struct uprobes */
    GHashTable *ends;                  /* the same for the ends of calls, which may change */
    GHashTable *users;                 /* a set of struct context */
    bool is_lasting;
};

struct probed_files {
    struct installations *installations;
    struct uprobe_set *uprobes;
    struct copy_guard *guard;
    GHashTable *all; /* struct installation -> struct probed_file, which it owns */
    GQueue idle;     /* those without users, the longest first */
    size_t idle_sites;
};

static void probed_file_destroy(void *pointer)
{
    struct probed_file *file = pointer;
    g_hash_table_unref(file->attached);
    g_hash_table_unref(file->ends);
    g_hash_table_unref(file->users);
    g_free(file);
}

struct probed_files *probed_files_create(struct installations *installations, struct uprobe_set *uprobes,
                                         struct copy_guard *guard)
{
    struct probed_files *files = g_new(struct probed_files, 1);
    *files = (struct probed_files){installations, uprobes, guard,
                                   .all = g_hash_table_new_full(NULL, NULL, NULL, probed_file_destroy)};
    return files;
}

void probed_files_destroy(struct probed_files *files)
{
    g_queue_clear(&files->idle);
    g_hash_table_unref(files->all);
    g_free(files);
}

static struct binary *binary_of(const struct probed_file *file)
{
    return file->installation->plan->binary;
}

static void end_idleness(struct probed_files *files, struct probed_file *file)
{
    if (g_queue_remove(&files->idle, file))
        files->idle_sites -= file->installation->plan->sites->len;
}

static gboolean is_for_everyone_in(void *key G_GNUC_UNUSED, void *value, void *binary)
{
    const struct probed_file *file = value;
    return binary_of(file) == binary && g_hash_table_contains(file->attached, NULL);
}

static void forget(struct probed_files *files, struct probed_file *file)
{
    struct binary *binary = binary_of(file);
    bool was_for_everyone = g_hash_table_contains(file->attached, NULL);
    end_idleness(files, file);
    g_hash_table_remove(files->all, file->installation);
    if (was_for_everyone && !g_hash_table_find(files->all, is_for_everyone_in, binary))
        copy_guard_uncover(files->guard, 0, binary);
}

static void retire(struct probed_files *files, struct probed_file *file)
{
    struct installation *installation = file->installation;
    forget(files, file);
    installation_retire(files->installations, installation);
}

static void bound_idle(struct probed_files *files, size_t max_sites)
{
    while (files->idle.length > MAX_IDLE_FILES || files->idle_sites > max_sites)
        retire(files, g_queue_peek_head(&files->idle));
}

struct installation *probed_files_find(const struct probed_files *files, const struct probe *probe,
                                       const struct binary *binary)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct installation *known = probe->installations->pdata[i];
        if (known->plan->binary == binary && !known->plan->landing && g_hash_table_contains(files->all, known))
            return known;
    }
    return NULL;
}

struct installation *probed_files_find_touched(struct probed_files *files, const struct probe *probe,
                                               struct binary *binary)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct probed_file *file = g_hash_table_lookup(files->all, probe->installations->pdata[i]);
        if (!file || file->installation->plan->landing || !files_are_one(binary_of(file), binary))
            continue;
        g_autoptr(GList) attached = g_hash_table_get_values(file->attached);
        if (attached && !uprobes_are_outdated(((GPtrArray *)attached->data)->pdata[0]))
            return file->installation;
        /* Nothing of it fires any more, and it must not be attached beside its successor. */
        retire(files, file);
    }
    return NULL;
}

struct installation *probed_files_install(struct probed_files *files, struct probe *probe, struct plan *plan,
                                          const char *module_name, bool is_lasting, GError **error)
{
    /* A landing is small, and its callee must not go meanwhile. */
    if (!plan->landing)
        bound_idle(files, MAX_IDLE_SITES - MIN(plan->sites->len, MAX_IDLE_SITES));
    struct installation *installation = installation_create(files->installations, probe, plan, module_name, error);
    if (!installation)
        return NULL;
    struct probed_file *file = g_new(struct probed_file, 1);
    *file =
        (struct probed_file){installation, g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
                             g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
                             g_hash_table_new(NULL, NULL), is_lasting};
    g_hash_table_insert(files->all, installation, file);
    return installation;
}

bool probed_files_attach(struct probed_files *files, const struct installation *installation, pid_t pid, bool *is_new,
                         GError **error)
{
    struct probed_file *file = g_hash_table_lookup(files->all, installation);
    *is_new = !g_hash_table_contains(file->attached, GINT_TO_POINTER(pid));
    if (!*is_new)
        return true;
    g_autoptr(GPtrArray) ends = site_uprobes_attach(files->uprobes, files->guard, installation, true, pid, error);
    GPtrArray *uprobes =
        ends ? site_uprobes_attach(files->uprobes, files->guard, installation, false, pid, error) : NULL;
    if (!uprobes)
        return false;
    g_hash_table_insert(file->attached, GINT_TO_POINTER(pid), uprobes);
    g_hash_table_insert(file->ends, GINT_TO_POINTER(pid), g_steal_pointer(&ends));
    return true;
}

/* For a moment each end fires twice, and the second time finds its call gone. */
bool probed_files_renew_ends(struct probed_files *files, const struct installation *installation)
{
    struct probed_file *file = g_hash_table_lookup(files->all, installation);
    g_autoptr(GList) pids = file ? g_hash_table_get_keys(file->ends) : NULL;
    bool is_renewed = true;
    for (GList *pid = pids; pid; pid = pid->next) {
        GPtrArray *ends =
            site_uprobes_attach(files->uprobes, files->guard, installation, true, GPOINTER_TO_INT(pid->data), NULL);
        if (ends)
            g_hash_table_insert(file->ends, pid->data, ends);
        is_renewed &= ends != NULL;
    }
    return is_renewed;
}

void probed_files_retire(struct probed_files *files, const struct installation *installation)
{
    struct probed_file *file = g_hash_table_lookup(files->all, installation);
    if (file)
        retire(files, file);
}

void probed_files_join(struct probed_files *files, const struct installation *installation,
                       const struct context *context)
{
    struct probed_file *file = g_hash_table_lookup(files->all, installation);
    end_idleness(files, file);
    g_hash_table_add(file->users, (void *)context);
}

void probed_files_leave(struct probed_files *files, const struct context *context, struct binary *binary)
{
    GHashTableIter all;
    g_hash_table_iter_init(&all, files->all);
    for (void *value; g_hash_table_iter_next(&all, NULL, &value);) {
        struct probed_file *file = value;
        if ((binary && !files_are_one(binary_of(file), binary)) || !g_hash_table_remove(file->users, context))
            continue;
        if (!g_hash_table_size(file->users) && !file->is_lasting) {
            g_queue_push_tail(&files->idle, file);
            files->idle_sites += file->installation->plan->sites->len;
        }
    }
    bound_idle(files, MAX_SITES);
}

static void detach_from(void *key G_GNUC_UNUSED, void *file, void *pid)
{
    g_hash_table_remove(((struct probed_file *)file)->attached, pid);
    g_hash_table_remove(((struct probed_file *)file)->ends, pid);
}

void probed_files_detach_process(struct probed_files *files, pid_t pid)
{
    g_hash_table_foreach(files->all, detach_from, GINT_TO_POINTER(pid));
}

void probed_files_detach_probe(struct probed_files *files, const struct probe *probe)
{
    for (size_t i = 0; i < probe->installations->len; i++) {
        struct probed_file *file = g_hash_table_lookup(files->all, probe->installations->pdata[i]);
        if (file)
            forget(files, file);
    }
}

void probed_files_drop_deleted(struct probed_files *files)
{
    /* One takes its landings along. */
    g_autoptr(GPtrArray) deleted = g_ptr_array_new();
    for (GList *link = files->idle.head; link; link = link->next) {
        if (files_is_deleted(binary_of(link->data)))
            g_ptr_array_add(deleted, ((struct probed_file *)link->data)->installation);
    }
    for (size_t i = 0; i < deleted->len; i++)
        probed_files_retire(files, deleted->pdata[i]);
}
