#include "service/describe.h"

#include "jit/object.h"

const struct rpc_status *describe_status(const GError *why, struct arena *arena)
{
    if (!why)
        return NULL;
    struct rpc_status *status = arena_new(arena, struct rpc_status, 1);
    status->code = why->code == STATUS_USAGE ? STATUS_INVALID_ARGUMENT : MIN(why->code, STATUS_DATA_LOSS);
    status->message = why->message;
    return status;
}

static void widen(struct rpc_module *described, const struct module *module, const struct region_map *map,
                  uint64_t start, uint64_t end)
{
    g_autoptr(GArray) regions = region_map_list(map, start, end);
    for (guint i = 0; i < regions->len; i++) {
        const struct region *region = &g_array_index(regions, struct region, i);
        if (region->module != module)
            continue;
        described->start = described->end ? MIN(described->start, region->start) : region->start;
        described->end = MAX(described->end, region->end);
    }
}

struct rpc_module describe_module(const struct context *context, const struct module *module)
{
    struct rpc_module described = {
        .module_id = module->id,
        .kind = module->kind,
        .name = module->name,
        .path = module->path,
        .build_id = module->build_id,
        .bias = module->bias,
    };
    if (module->kind != MODULE_JIT && module->kind != MODULE_BYTECODE) {
        widen(&described, module, context->mappings, 0, UINT64_MAX);
        return described;
    }
    const struct jit_object *object = module->backing;
    for (const struct jit_symbol *symbol = object->symbols; symbol < object->symbols + object->symbol_count; symbol++) {
        if (symbol->size)
            widen(&described, module, context->generated, symbol->address, symbol->address + symbol->size);
    }
    return described;
}

struct rpc_context describe_context(const struct context *context, struct arena *arena)
{
    size_t depth = 0;
    for (const struct job *job = context->job; job; job = job->parent)
        depth++;
    const char **jobs = arena_new(arena, const char *, depth);
    size_t level = depth;
    for (const struct job *job = context->job; job; job = job->parent)
        jobs[--level] = job->name;

    g_autoptr(GPtrArray) modules = context_modules(context);
    struct rpc_module *described = arena_new(arena, struct rpc_module, modules->len);
    for (guint i = 0; i < modules->len; i++)
        described[i] = describe_module(context, modules->pdata[i]);
    return (struct rpc_context){
        .context_id = context->id,
        .pid = context->pid,
        .comm = context->comm,
        .jobs = jobs,
        .jobs_count = depth,
        .modules = described,
        .modules_count = modules->len,
    };
}

struct rpc_invocation describe_invocation(const struct invocation *invocation)
{
    return (struct rpc_invocation){
        .invocation_id = invocation->id,
        .context_id = invocation->context->id,
        .pid = invocation->context->pid,
        .tid = invocation->tid,
        .comm = invocation->comm,
        .suspension_depth = invocation->suspension_depth,
    };
}

struct rpc_frame describe_frame(const struct frame *frame, struct arena *arena)
{
    return (struct rpc_frame){
        .kind = frame->kind,
        .inlined = frame->inlined,
        .function = arena_strdup(arena, frame->function),
        .module = arena_strdup(arena, frame->module->name),
        .address = frame->address,
        .file = arena_strdup(arena, frame->file),
        .line = frame->line,
        .language = frame->language,
    };
}

struct rpc_breakpoint describe_breakpoint(const struct breakpoint *breakpoint, struct arena *arena)
{
    uint64_t *ids = arena_new(arena, uint64_t, g_hash_table_size(breakpoint->contexts));
    size_t count = 0;
    GHashTableIter iter;
    gpointer context;
    g_hash_table_iter_init(&iter, breakpoint->contexts);
    while (g_hash_table_iter_next(&iter, &context, NULL))
        ids[count++] = ((const struct context *)context)->id;
    return (struct rpc_breakpoint){
        .breakpoint_id = breakpoint->id,
        .probe = breakpoint->text,
        .hit_count = breakpoint->hit_count,
        .ignore_count = breakpoint->ignore_count,
        .one_shot = breakpoint->one_shot,
        .context_ids = ids,
        .context_ids_count = count,
    };
}
