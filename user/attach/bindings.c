#include "attach/bindings.h"

#include "kernel/map.h"
#include "runtime/modules.h"
#include "track/tracking.h"

/* A process and its forks, which BPF cannot tell apart. */
struct family {
    struct layout_key key; /* first, so that a key finds the family */
    GHashTable *members;   /* struct context -> its struct vm_bindings */
};

struct bindings {
    struct registry *registry;
    int map;
    struct binder *binder;
    GHashTable *families;  /* a set of struct family */
    GHashTable *family_of; /* by struct context */
};

static guint hash_layout(const void *key)
{
    return ((const struct layout_key *)key)->stack_start >> 4;
}

static gboolean layouts_equal(const void *a, const void *b)
{
    return !memcmp(a, b, sizeof(struct layout_key));
}

static void family_destroy(void *family)
{
    g_hash_table_unref(((struct family *)family)->members);
    g_free(family);
}

struct bindings *bindings_create(struct registry *registry, int map)
{
    struct bindings *bindings = g_new(struct bindings, 1);
    *bindings = (struct bindings){registry, map, binder_create(),
                                  g_hash_table_new_full(hash_layout, layouts_equal, family_destroy, NULL),
                                  g_hash_table_new(NULL, NULL)};
    return bindings;
}

void bindings_destroy(struct bindings *bindings)
{
    g_hash_table_unref(bindings->family_of);
    g_hash_table_unref(bindings->families);
    binder_destroy(bindings->binder);
    g_free(bindings);
}

static void add_binaries(const struct context *context, GHashTable *seen, GPtrArray *binaries)
{
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && module->backing && g_hash_table_add(seen, module->backing))
            g_ptr_array_add(binaries, module->backing);
    }
}

GPtrArray *bindings_list_binaries(void *context)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GPtrArray *binaries = g_ptr_array_new();
    add_binaries(context, seen, binaries);
    return binaries;
}

struct search {
    struct registry *registry;
    struct binary *probed;
};

/* Those of the processes that have the probed binary, or of all if none has it yet. */
static GPtrArray *list_neighbours(void *user)
{
    const struct search *search = user;
    g_autoptr(GPtrArray) contexts = registry_contexts(search->registry);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    GPtrArray *binaries = g_ptr_array_new();
    for (int takes_all = false; takes_all <= true && !binaries->len; takes_all++) {
        for (size_t i = 0; i < contexts->len; i++) {
            g_autoptr(GPtrArray) own = bindings_list_binaries(contexts->pdata[i]);
            if (takes_all || g_ptr_array_find(own, search->probed, NULL))
                add_binaries(contexts->pdata[i], seen, binaries);
        }
    }
    return binaries;
}

struct vm_bindings bindings_of_context(const struct binder *binder, const struct context *context)
{
    struct vm_bindings found = {0};
    const GPtrArray *mapped = tracked_of(context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && module->backing)
            binder_bind(binder, module->backing, module->bias, &found);
    }
    return found;
}

/* What was loaded after a fork may differ among the members, and is then unavailable to all. */
static void publish(struct bindings *bindings, struct family *family)
{
    g_autoptr(GList) members = g_hash_table_get_values(family->members);
    if (!members) {
        map_delete(bindings->map, &family->key);
        g_hash_table_remove(bindings->families, family);
        return;
    }
    struct vm_bindings agreed = *(const struct vm_bindings *)members->data;
    for (const GList *link = members->next; link; link = link->next) {
        const struct vm_bindings *other = link->data;
        agreed.valid &= other->valid;
        for (unsigned slot = 0; slot < VM_BINDING_SLOTS; slot++)
            agreed.valid &= ~((uint64_t)(other->slots[slot] != agreed.slots[slot]) << slot);
    }
    map_put(bindings->map, &family->key, &agreed);
}

static void leave(struct bindings *bindings, const struct context *context)
{
    struct family *family = g_hash_table_lookup(bindings->family_of, context);
    if (!family)
        return;
    g_hash_table_remove(bindings->family_of, context);
    g_hash_table_remove(family->members, context);
    publish(bindings, family);
}

static struct family *family_by_layout(struct bindings *bindings, const struct context *context)
{
    struct proc_status status;
    if (!proc_read_status(context_live_thread(context), &status, NULL) || !status.stack_start)
        return NULL;
    struct layout_key key = {status.stack_start, status.code_end};
    struct family *family = g_hash_table_lookup(bindings->families, &key);
    if (!family) {
        family = g_new(struct family, 1);
        *family = (struct family){key, g_hash_table_new_full(NULL, NULL, NULL, g_free)};
        g_hash_table_add(bindings->families, family);
    }
    return family;
}

/* A child may have another program by now, so /proc is not asked about it. */
static void join(struct bindings *bindings, struct context *context, const struct context *parent)
{
    struct family *family = g_hash_table_lookup(bindings->family_of, parent) ?: family_by_layout(bindings, context);
    if (!family)
        return;
    if (family != g_hash_table_lookup(bindings->family_of, context))
        leave(bindings, context);
    struct vm_bindings own = bindings_of_context(bindings->binder, context);
    g_hash_table_insert(family->members, context, g_memdup2(&own, sizeof own));
    g_hash_table_insert(bindings->family_of, context, family);
    publish(bindings, family);
}

void bindings_hear(void *user, const struct announcement *news)
{
    struct bindings *bindings = user;
    if (!binder_needs(bindings->binder))
        return;
    if (news->kind == PROCESS_BEGAN || news->kind == PROCESS_MAPPED || news->kind == PROCESS_UNMAPPED)
        join(bindings, news->context, news->parent);
    else if (news->kind == PROCESS_PROGRAM_ENDING)
        leave(bindings, news->context);
}

struct plan *bindings_plan(struct bindings *bindings, struct probe *probe, struct binary *binary,
                           struct plan_options options, GError **error)
{
    struct binder *binder = options.binder = bindings->binder;
    unsigned needs = binder_needs(binder);
    struct search search = {bindings->registry, binary};
    binder_search_in(binder, list_neighbours, &search);
    struct plan *plan = plan_probe(probe->spec, binary, &options, error);
    if (!plan && !probe->missing_names)
        probe->missing_names = binder_missing_names(binder);
    binder_search_in(binder, NULL, NULL);
    g_autoptr(GPtrArray) contexts = binder_needs(binder) != needs ? registry_contexts(bindings->registry) : NULL;
    for (size_t i = 0; contexts && i < contexts->len; i++)
        join(bindings, contexts->pdata[i], NULL);
    return plan;
}
