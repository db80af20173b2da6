#include "jit/space.h"

#include <string.h>

enum {
    MAX_OBJECTS = 1 << 21
};

struct resident {
    struct module *module; /* the context holds the reference */
    uint64_t since_ns;
    uint64_t own_bytes; /* of its code, how many no later code covers */
    bool is_registered; /* a descriptor will say when it goes */
};

struct jit_space {
    struct registry *registry;
    struct context *context;
    GHashTable *residents; /* struct jit_object -> struct resident */
    jit_observer *observer;
    void *user;
};

static bool is_code(const struct jit_symbol *symbol)
{
    return (symbol->flags & JIT_CALLABLE) && symbol->size;
}

/* An alias shares its range with the symbol before it. */
static bool has_own_range(const struct jit_object *object, size_t index)
{
    const struct jit_symbol *symbol = &object->symbols[index];
    return is_code(symbol) &&
           !(index && is_code(symbol - 1) && symbol[-1].address == symbol->address && symbol[-1].size == symbol->size);
}

static bool comes_from_file(const struct jit_object *object)
{
    return object->source == JIT_SOURCE_PERF_MAP || object->source == JIT_SOURCE_JITDUMP;
}

static int knowledge(const struct jit_object *object)
{
    return object->source == JIT_SOURCE_PERF_MAP ? 0 : object->source == JIT_SOURCE_JITDUMP ? 1 : 2;
}

static struct resident *resident_of(const struct jit_space *space, const struct module *module)
{
    return g_hash_table_lookup(space->residents, module->backing);
}

static void tell(struct jit_space *space, enum jit_action action, struct module *module, uint64_t time_ns)
{
    space->observer(space->user, &(struct jit_change){action, space->context, module, module->backing, time_ns});
}

static void evict(struct jit_space *space, struct module *module, uint64_t time_ns)
{
    tell(space, JIT_REMOVED, module, time_ns);
    g_hash_table_remove(space->residents, module->backing);
    registry_remove_module(space->registry, space->context, module);
}

/* Whether `known` has the function that is all of `range`. Only a descriptor can vouch for it under another name. */
static bool describes(const struct jit_object *known, const struct jit_object *range)
{
    const struct jit_symbol *wanted = &range->symbols[0];
    const struct jit_symbol *found = jit_object_function_at(known, wanted->address);
    return found && found->address == wanted->address &&
           (!comes_from_file(known) || (found->size == wanted->size && g_str_equal(found->name, wanted->name)));
}

/* A perf map's line may be older than its code, and a rewritten map repeats its lines. */
static bool is_described_already(const struct jit_space *space, const struct jit_object *range, uint64_t time_ns)
{
    bool is_map = range->source == JIT_SOURCE_PERF_MAP;
    struct region region;
    if (!region_map_find(space->context->generated, range->symbols[0].address, is_map ? TIME_LATEST : time_ns, &region))
        return false;
    const struct jit_object *known = region.module->backing;
    const struct resident *resident = resident_of(space, region.module);
    bool is_repeat = is_map && resident && resident->own_bytes == range->symbols[0].size;
    return (knowledge(known) > knowledge(range) || is_repeat) && describes(known, range);
}

static bool is_poorer_copy(const struct jit_object *other, const struct jit_object *object)
{
    if (knowledge(other) >= knowledge(object) || !describes(object, other))
        return false;
    return g_str_equal(jit_object_function_at(object, other->symbols[0].address)->name, other->name);
}

static void claim(struct jit_space *space, struct resident *resident, const struct jit_symbol *symbol)
{
    struct region_map *regions = space->context->generated;
    uint64_t start = symbol->address, end = start + symbol->size;
    g_autoptr(GArray) overlaps = region_map_list(regions, start, end);
    g_autoptr(GPtrArray) covered = g_ptr_array_new();
    resident->own_bytes += symbol->size;
    for (size_t i = 0; i < overlaps->len; i++) {
        const struct region *overlap = &g_array_index(overlaps, struct region, i);
        uint64_t from = MAX(start, overlap->start), to = MIN(end, overlap->end);
        struct resident *other = resident_of(space, overlap->module);
        if (!other)
            continue;
        bool other_is_later = other->since_ns > resident->since_ns;
        if (other == resident ||
            (other_is_later && !is_poorer_copy(other->module->backing, resident->module->backing))) {
            resident->own_bytes -= to - from;
            continue;
        }
        if (other_is_later)
            region_map_add(regions, from, to, other->since_ns, resident->module);
        other->own_bytes -= to - from;
        if (!other->own_bytes && !other->is_registered)
            g_ptr_array_add(covered, other->module);
    }
    region_map_add(regions, start, end, resident->since_ns, resident->module);
    for (size_t i = 0; i < covered->len; i++)
        evict(space, covered->pdata[i], resident->since_ns);
}

static struct resident *admit(struct jit_space *space, struct module *module)
{
    struct resident *resident = g_new0(struct resident, 1);
    resident->module = module;
    g_hash_table_insert(space->residents, module->backing, resident);
    return resident;
}

bool jit_space_add(struct jit_space *space, struct jit_object *object, uint64_t time_ns)
{
    if (comes_from_file(object) && is_described_already(space, object, time_ns))
        return true;
    if (g_hash_table_size(space->residents) >= MAX_OBJECTS)
        return false;
    struct module *module =
        module_create(object->is_bytecode ? MODULE_BYTECODE : MODULE_JIT, object->is_bytecode ? object->name : "[jit]",
                      "", 0, jit_object_ref(object), (GDestroyNotify)jit_object_unref);
    struct resident *resident = admit(space, module);
    resident->since_ns = time_ns;
    resident->is_registered = !comes_from_file(object);
    for (size_t i = 0; i < object->symbol_count; i++)
        if (has_own_range(object, i))
            claim(space, resident, &object->symbols[i]);
    registry_add_module(space->registry, space->context, module);
    tell(space, JIT_ADDED, module, time_ns);
    if (!resident->own_bytes && !resident->is_registered)
        evict(space, module, time_ns);
    module_unref(module);
    return true;
}

void jit_space_remove(struct jit_space *space, struct jit_object *object, uint64_t time_ns)
{
    struct resident *resident = g_hash_table_lookup(space->residents, object);
    if (!resident)
        return;
    time_ns = MAX(time_ns, resident->since_ns);
    for (size_t i = 0; i < object->symbol_count; i++) {
        const struct jit_symbol *symbol = &object->symbols[i];
        if (has_own_range(object, i))
            region_map_end(space->context->generated, symbol->address, symbol->address + symbol->size, time_ns,
                           resident->module);
    }
    evict(space, resident->module, time_ns);
}

void jit_space_move(struct jit_space *space, uint64_t from, uint64_t to, uint64_t time_ns)
{
    struct region region;
    if (!region_map_find(space->context->generated, from, time_ns, &region))
        return;
    struct jit_object *object = region.module->backing;
    if (object->source != JIT_SOURCE_JITDUMP || object->symbols[0].address != from)
        return;
    auto_ptr(jit_object) moved = jit_object_moved(object, to);
    jit_space_remove(space, object, time_ns);
    if (moved)
        jit_space_add(space, moved, time_ns);
}

struct jit_space *jit_space_create(struct registry *registry, struct context *context, jit_observer *observer,
                                   void *user)
{
    struct jit_space *space = g_new(struct jit_space, 1);
    *space = (struct jit_space){registry, context, g_hash_table_new_full(NULL, NULL, NULL, g_free), observer, user};
    g_autoptr(GArray) inherited = region_map_list(context->generated, 0, UINT64_MAX);
    for (size_t i = 0; i < inherited->len; i++) {
        const struct region *region = &g_array_index(inherited, struct region, i);
        struct resident *resident = resident_of(space, region->module) ?: admit(space, region->module);
        resident->own_bytes += region->end - region->start;
    }
    return space;
}

void jit_space_destroy(struct jit_space *space)
{
    g_hash_table_unref(space->residents);
    g_free(space);
}

GPtrArray *jit_modules_of(const struct context *context)
{
    g_autoptr(GPtrArray) all = context_modules(context);
    GPtrArray *modules = g_ptr_array_new();
    for (size_t i = 0; i < all->len; i++) {
        struct module *module = all->pdata[i];
        if (module->kind == MODULE_JIT || module->kind == MODULE_BYTECODE)
            g_ptr_array_add(modules, module);
    }
    return modules;
}
