#include "engine/jit_watch.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct jit_watch {
    struct engine *engine;
};
struct jit_watch *jit_watch_create(struct engine *engine, GError **error)
{
    return g_new0(struct jit_watch, 1);
}
void jit_watch_destroy(struct jit_watch *watch)
{
    g_free(watch);
}
void jit_watch_mapped(struct jit_watch *watch, struct context *context, struct module *module,
                      const struct proc_mapping *mapping, uint64_t time_ns)
{
}
void jit_watch_forked(struct jit_watch *watch, struct context *child, struct context *parent, uint64_t time_ns)
{
}
void jit_watch_poll(struct jit_watch *watch, uint64_t now_ns)
{
}
void jit_watch_advance(struct jit_watch *watch, uint64_t time_ns)
{
}
void jit_watch_unnamed(struct jit_watch *watch, struct context *context)
{
}
bool jit_watch_wants_gate(const struct jit_watch *watch)
{
    return false;
}
bool jit_watch_add_probe(struct jit_watch *watch, struct probe *probe, GError **error)
{
    return fail(error, STATUS_UNAVAILABLE, "this build reads no JIT code");
}
void jit_watch_remove_probe(struct jit_watch *watch, struct probe *probe)
{
}
struct binary *jit_module_binary(const struct module *module)
{
    return NULL;
}
void jit_module_code(const struct module *module, uint64_t address, struct unwind_code *code)
{
}
const struct source_frame *jit_module_frames(const struct module *module, uint64_t address, bool use_dwarf,
                                             size_t *count)
{
    return NULL;
}
