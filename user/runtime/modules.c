#include "runtime/modules.h"

#include "jit/object.h"

struct binary *module_binary(const struct module *module)
{
    if (module->kind != MODULE_JIT)
        return module->kind == MODULE_FILE || module->kind == MODULE_VDSO ? module->backing : NULL;
    struct jit_object *object = module->backing;
    return object->has_cfi || object->has_code ? jit_object_binary(object) : NULL;
}

bool region_at(const struct context *context, uint64_t address, uint64_t time_ns, struct region *region)
{
    bool is_mapped = region_map_find(context->mappings, address, time_ns, region);
    /* A file knows its own code better than a runtime that lists it too, as node does its builtins. */
    if (is_mapped && region->module->backing)
        return true;
    struct region generated;
    if (region_map_find(context->generated, address, time_ns, &generated)) {
        *region = generated;
        return true;
    }
    /* Named code may lie anywhere else in the mapping. */
    region->start = address;
    region->end = address + 1;
    return is_mapped;
}

struct module *module_at(const struct context *context, uint64_t address)
{
    struct region region;
    return region_at(context, address, TIME_LATEST, &region) ? region.module : NULL;
}

struct module *module_of_program(const struct context *context)
{
    g_autoptr(GPtrArray) modules = context_modules(context);
    for (size_t i = 0; i < modules->len; i++) {
        struct module *module = modules->pdata[i];
        if (module->kind == MODULE_FILE && module->backing && binary_is_program(module->backing))
            return module;
    }
    return NULL;
}
