#include "service/catalog.h"

#include <inttypes.h>
#include <string.h>

#include "proc/process_memory.h"
#include "runtime/modules.h"
#include "service/describe.h"
#include "symbols/function.h"
#include "symbols/names.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

enum {
    MAX_CODE_BYTES = 1 << 20,
    DEFAULT_COMPLETIONS = 1000,
};

/* A file's functions, by ordinal, with their names demangled once. */
struct function_list {
    GPtrArray *symbols; /* struct symbol */
    GPtrArray *names;
};

static void function_list_free(void *data)
{
    struct function_list *list = data;
    g_ptr_array_unref(list->symbols);
    g_ptr_array_unref(list->names);
    g_free(list);
}

/* NULL for a module that has no symbols to read. */
static const struct function_list *functions_of(const struct module *module)
{
    static const char key;
    struct binary *binary = module_binary(module);
    struct function_list *list = binary ? binary_attachment(binary, &key) : NULL;
    if (!binary || list)
        return list;
    list = g_new(struct function_list, 1);
    *list = (struct function_list){g_ptr_array_new(), g_ptr_array_new_with_free_func(g_free)};
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    for (size_t i = 0; i < count; i++) {
        if (symbols[i].kind == SYMBOL_DATA || name_part_of(symbols[i].name) == PART_COLD)
            continue;
        g_ptr_array_add(list->symbols, (void *)&symbols[i]);
        g_ptr_array_add(list->names, name_bare(symbols[i].name));
    }
    binary_attach(binary, &key, list, function_list_free);
    return list;
}

static guint function_count(const struct module *module)
{
    const struct function_list *list = functions_of(module);
    return list ? list->symbols->len : 0;
}

static struct rpc_function describe_function(const struct context *context, const struct module *module, guint ordinal)
{
    const struct function_list *list = functions_of(module);
    const struct symbol *symbol = list->symbols->pdata[ordinal];
    return (struct rpc_function){
        .context_id = context->id,
        .module_id = module->id,
        .ordinal = ordinal,
        .name = list->names->pdata[ordinal],
        .address = symbol->address + module->bias,
        .size = symbol->size,
    };
}

bool handle_list_contexts(struct call *call, GError **error G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(call->service->registry);
    struct rpc_context *described = arena_new(&call->arena, struct rpc_context, contexts->len);
    for (guint i = 0; i < contexts->len; i++)
        described[i] = describe_context(contexts->pdata[i], &call->arena);
    struct rpc_list_contexts_reply *reply = call_reply(call, RPC_REPLY_LIST_CONTEXTS_REPLY);
    *reply = (struct rpc_list_contexts_reply){described, contexts->len};
    return true;
}

static bool has_name(const struct module *module, const char *name)
{
    struct binary *binary = module_binary(module);
    struct probe_spec spec = {.module = (char *)name};
    return !strcmp(module->name, name) || !strcmp(module->path, name) ||
           (binary && !probe_spec_names_path(&spec) && probe_spec_covers(&spec, binary, module->link_name));
}

static struct module *find_module(const struct context *context, uint64_t id, const char *name, GError **error)
{
    g_autoptr(GPtrArray) modules = context_modules(context);
    for (guint i = 0; i < modules->len; i++) {
        struct module *module = modules->pdata[i];
        if (id ? module->id == id : name && has_name(module, name))
            return module;
    }
    if (!id && name)
        error_set(error, STATUS_NOT_FOUND, "process %d has no module named %s", context->pid, name);
    else
        error_set(error, STATUS_NOT_FOUND, "process %d has no module with the id %" PRIu64, context->pid, id);
    return NULL;
}

bool handle_get_module(struct call *call, GError **error)
{
    const struct rpc_get_module *request = call->request.get_module;
    struct context *context = service_find_context(call->service, request->context_id, error);
    struct module *module = context ? find_module(context, request->module_id, request->name, error) : NULL;
    if (!module)
        return false;
    struct rpc_module *described = arena_new(&call->arena, struct rpc_module, 1);
    *described = describe_module(context, module);
    described->function_count = function_count(module);
    struct rpc_get_module_reply *reply = call_reply(call, RPC_REPLY_GET_MODULE_REPLY);
    reply->module = described;
    return true;
}

/* A file's code comes from the file, since that of the process has the probes in it. */
static void read_code(struct rpc_function *function, const struct context *context, const struct module *module,
                      struct arena *arena)
{
    size_t size = MIN(function->size, MAX_CODE_BYTES);
    uint8_t *code = arena_new(arena, uint8_t, size);
    struct process_memory live = process_memory_of(context->pid);
    function->code = code;
    function->code_count = module->kind == MODULE_JIT
                               ? live.memory.read(&live.memory, function->address, code, size)
                               : binary_read(module_binary(module), function->address - module->bias, code, size);
}

bool handle_get_function(struct call *call, GError **error)
{
    const struct rpc_get_function *request = call->request.get_function;
    struct context *context = service_find_context(call->service, request->context_id, error);
    struct module *module = context ? find_module(context, request->module_id, NULL, error) : NULL;
    if (!module)
        return false;
    if (request->ordinal >= function_count(module))
        return fail(error, STATUS_OUT_OF_RANGE, "%s has %u functions, so none has the ordinal %" PRIu32, module->name,
                    function_count(module), request->ordinal);
    struct rpc_function *function = arena_new(&call->arena, struct rpc_function, 1);
    *function = describe_function(context, module, request->ordinal);
    struct binary *binary = module_binary(module);
    g_autofree char *signature = function_signature(binary, function->address - module->bias);
    function->signature = arena_strdup(&call->arena, signature);
    size_t count;
    const struct source_frame *frames = source_frames_at(binary, function->address - module->bias, true, &count);
    function->file = frames[count - 1].file;
    function->line = frames[count - 1].line;
    read_code(function, context, module, &call->arena);
    struct rpc_get_function_reply *reply = call_reply(call, RPC_REPLY_GET_FUNCTION_REPLY);
    reply->function = function;
    return true;
}

typedef void function_visitor(void *user, const struct context *context, const struct module *module, guint ordinal,
                              const char *name);

static void visit_functions(struct service *service, const char *module_name, function_visitor *visit, void *user)
{
    g_autoptr(GPtrArray) contexts = registry_contexts(service->registry);
    for (guint i = 0; i < contexts->len; i++) {
        g_autoptr(GPtrArray) modules = context_modules(contexts->pdata[i]);
        for (guint j = 0; j < modules->len; j++) {
            const struct module *module = modules->pdata[j];
            bool is_wanted = !module_name || !*module_name || has_name(module, module_name);
            const struct function_list *list = is_wanted ? functions_of(module) : NULL;
            for (guint ordinal = 0; list && ordinal < list->names->len; ordinal++)
                visit(user, contexts->pdata[i], module, ordinal, list->names->pdata[ordinal]);
        }
    }
}

struct resolution {
    const char *name;
    GArray *functions;
};

static void resolve_one(void *user, const struct context *context, const struct module *module, guint ordinal,
                        const char *name)
{
    struct resolution *resolution = user;
    if (strcmp(name, resolution->name) != 0)
        return;
    struct rpc_function function = describe_function(context, module, ordinal);
    g_array_append_val(resolution->functions, function);
}

bool handle_resolve_function(struct call *call, GError **error)
{
    const struct rpc_resolve_function *request = call->request.resolve_function;
    if (!request->name)
        return fail(error, STATUS_INVALID_ARGUMENT, "ResolveFunction needs a name");
    g_autoptr(GArray) functions = g_array_new(false, false, sizeof(struct rpc_function));
    visit_functions(call->service, request->module, resolve_one, &(struct resolution){request->name, functions});
    if (functions->len == 0)
        return fail(error, STATUS_NOT_FOUND, "no function named %s is loaded", request->name);
    struct rpc_resolve_function_reply *reply = call_reply(call, RPC_REPLY_RESOLVE_FUNCTION_REPLY);
    reply->functions = arena_copy(&call->arena, functions->data, functions->len * sizeof(struct rpc_function));
    reply->functions_count = functions->len;
    return true;
}

struct completion {
    const char *prefix;
    GTree *names;
};

static void complete_one(void *user, const struct context *context G_GNUC_UNUSED,
                         const struct module *module G_GNUC_UNUSED, guint ordinal G_GNUC_UNUSED, const char *name)
{
    struct completion *completion = user;
    if (g_str_has_prefix(name, completion->prefix))
        g_tree_insert(completion->names, (char *)name, NULL);
}

bool handle_complete_function(struct call *call, GError **error G_GNUC_UNUSED)
{
    const struct rpc_complete_function *request = call->request.complete_function;
    g_autoptr(GTree) found = g_tree_new((GCompareFunc)strcmp);
    visit_functions(call->service, NULL, complete_one,
                    &(struct completion){request->prefix ? request->prefix : "", found});
    size_t count = MIN((uint32_t)g_tree_nnodes(found), request->limit ? request->limit : DEFAULT_COMPLETIONS);
    const char **names = arena_new(&call->arena, const char *, count);
    GTreeNode *node = g_tree_node_first(found);
    for (size_t i = 0; i < count; i++, node = g_tree_node_next(node))
        names[i] = g_tree_node_key(node);
    struct rpc_complete_function_reply *reply = call_reply(call, RPC_REPLY_COMPLETE_FUNCTION_REPLY);
    *reply = (struct rpc_complete_function_reply){names, count};
    return true;
}
