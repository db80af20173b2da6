#include "expr/binder.h"

#include "arch/thread_locals.h"

struct binder {
    binary_lister *list;
    void *user;
    GHashTable *missing; /* the set of names that no listed binary has: a glob asks for each of its functions */
    GPtrArray *bound;    /* struct binary, in the order of their slots */
    GHashTable *lenders; /* a set of those whose types are in use */
    bool needs_errno;
};

struct binder *binder_create(void)
{
    struct binder *binder = g_new(struct binder, 1);
    *binder = (struct binder){.missing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                              .bound = g_ptr_array_new_with_free_func((GDestroyNotify)binary_unref),
                              .lenders = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)binary_unref, NULL)};
    return binder;
}

void binder_destroy(struct binder *binder)
{
    g_hash_table_unref(binder->missing);
    g_ptr_array_unref(binder->bound);
    g_hash_table_unref(binder->lenders);
    g_free(binder);
}

void binder_search_in(struct binder *binder, binary_lister *list, void *user)
{
    binder->list = list;
    binder->user = user;
    g_hash_table_remove_all(binder->missing);
}

/* Returns how many have it. */
static unsigned find_owner(const GPtrArray *binaries, bool among_programs, const char *name, struct binary **owner)
{
    unsigned count = 0;
    for (size_t i = 0; i < binaries->len; i++) {
        if (binary_is_program(binaries->pdata[i]) == among_programs && global_has_symbol(binaries->pdata[i], name)) {
            *owner = binaries->pdata[i];
            count++;
        }
    }
    return count;
}

enum global_lookup binder_find_variable(struct binder *binder, const char *name, struct variable *found,
                                        struct arena *arena)
{
    if (!binder->list || g_hash_table_contains(binder->missing, name))
        return GLOBAL_MISSING;
    g_autoptr(GPtrArray) binaries = binder->list(binder->user);
    struct binary *owner = NULL;
    unsigned count = find_owner(binaries, true, name, &owner) ?: find_owner(binaries, false, name, &owner);
    if (!count)
        g_hash_table_add(binder->missing, g_strdup(name));
    enum global_lookup outcome = count == 1 ? global_find_variable(owner, 0, name, found, arena)
                                 : count    ? GLOBAL_AMBIGUOUS
                                            : GLOBAL_MISSING;
    if (outcome != GLOBAL_FOUND)
        return outcome;
    unsigned index = binder->bound->len;
    if (!g_ptr_array_find(binder->bound, owner, &index))
        g_ptr_array_add(binder->bound, binary_ref(owner));
    unsigned slot = BINDING_FIRST_MODULE + index;
    found->location = slot < VM_BINDING_SLOTS ? location_bound(found->location, slot, arena) : NULL;
    return outcome;
}

GStrv binder_missing_names(const struct binder *binder)
{
    g_autofree void **names = g_hash_table_get_keys_as_array(binder->missing, NULL);
    return *names ? g_strdupv((char **)names) : NULL;
}

const struct type *binder_find_type(struct binder *binder, const char *name)
{
    g_autoptr(GPtrArray) binaries = binder->list ? binder->list(binder->user) : NULL;
    for (size_t i = 0; binaries && i < binaries->len; i++) {
        struct binary *binary = binaries->pdata[i];
        const struct type *type = binary_is_program(binary) ? global_find_type(binary, 0, name) : NULL;
        if (!type)
            continue;
        if (!g_hash_table_contains(binder->lenders, binary))
            g_hash_table_add(binder->lenders, binary_ref(binary));
        return type;
    }
    return NULL;
}

void binder_need_errno(struct binder *binder)
{
    binder->needs_errno = true;
}

unsigned binder_needs(const struct binder *binder)
{
    return binder->needs_errno + binder->bound->len;
}

static void bind(struct vm_bindings *bindings, unsigned slot, uint64_t value)
{
    bindings->slots[slot] = value;
    bindings->valid |= UINT64_C(1) << slot;
}

void binder_bind(const struct binder *binder, struct binary *binary, uint64_t bias, struct vm_bindings *bindings)
{
    unsigned index;
    if (g_ptr_array_find(binder->bound, binary, &index) && BINDING_FIRST_MODULE + index < VM_BINDING_SLOTS)
        bind(bindings, BINDING_FIRST_MODULE + index, bias);
    struct errno_place place;
    /* A second C library, as dlmopen() brings, has an errno of its own. */
    if (binder->needs_errno && !(bindings->valid >> BINDING_ERRNO_SLOT & 1) &&
        thread_locals_find_errno(binary, &place)) {
        bind(bindings, BINDING_ERRNO_SLOT, place.slot ? place.slot + bias : 0);
        bind(bindings, BINDING_ERRNO_OFFSET, place.offset);
    }
}
