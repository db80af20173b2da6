#include "registry/module.h"

#include <string.h>

struct module *module_create(enum module_kind kind, const char *path, const char *build_id, uint64_t bias,
                             void *backing, GDestroyNotify release_backing)
{
    struct module *module = g_new(struct module, 1);
    *module = (struct module){.kind = kind,
                              .path = g_strdup(path),
                              .build_id = g_strdup(build_id ? build_id : ""),
                              .bias = bias,
                              .backing = backing,
                              .release_backing = release_backing};
    const char *slash = strrchr(module->path, '/');
    module->name = slash && slash[1] ? slash + 1 : module->path;
    g_ref_count_init(&module->references);
    return module;
}

struct module *module_ref(struct module *module)
{
    g_ref_count_inc(&module->references);
    return module;
}

void module_unref(struct module *module)
{
    if (!module || !g_ref_count_dec(&module->references))
        return;
    if (module->backing && module->release_backing)
        module->release_backing(module->backing);
    g_free(module->path);
    g_free(module->link_name);
    g_free(module->build_id);
    g_free(module);
}
