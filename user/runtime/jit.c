#include "runtime/jit.h"

#include "runtime/jit_process.h"

static struct jit_process *find_process(struct runtime *runtime, const struct context *context)
{
    return g_hash_table_lookup(((struct jit_watch *)runtime)->processes, context);
}

static struct jit_process *add_process(struct jit_watch *watch, struct context *context)
{
    struct jit_process *process = g_new(struct jit_process, 1);
    *process = (struct jit_process){
        .watch = watch,
        .context = context,
        .space = jit_space_create(watch->setup.registry, context, watch->setup.on_code, watch->setup.user),
    };
    jit_sources_init(process);
    g_hash_table_insert(watch->processes, context, process);
    return process;
}

static void process_destroy(void *pointer)
{
    struct jit_process *process = pointer;
    jit_sources_deinit(process);
    jit_space_destroy(process->space);
    g_free(process);
}

static void recognise(struct jit_watch *watch, const struct announcement *news)
{
    struct module *module = news->module;
    const struct runtime_kind *kind = module->kind == MODULE_FILE ? runtime_kind_of_module(module->name) : NULL;
    if (!kind && !jit_sources_may_be_in(module))
        return;
    struct jit_process *process = find_process(&watch->runtime, news->context) ?: add_process(watch, news->context);
    if (kind)
        process->kind = kind;
    jit_sources_find(process, module, news->mapping);
    jit_sources_poll(process, !watch->setup.kernel);
}

/* The child already has the parent's modules and regions. */
static void inherit(struct jit_watch *watch, struct context *child, const struct jit_process *parent)
{
    struct jit_process *process = add_process(watch, child);
    process->kind = parent->kind;
    const GPtrArray *mapped = tracked_of(child)->mapped;
    for (size_t i = 0; i < mapped->len; i++)
        jit_sources_find(process, mapped->pdata[i], NULL);
    jit_sources_poll(process, false);
}

static void hear(struct runtime *runtime, const struct announcement *news)
{
    struct jit_watch *watch = (struct jit_watch *)runtime;
    if (news->kind == PROCESS_MAPPED) {
        recognise(watch, news);
    } else if (news->kind == PROCESS_BEGAN && find_process(runtime, news->parent)) {
        inherit(watch, news->context, find_process(runtime, news->parent));
    } else if (news->kind == PROCESS_PROGRAM_ENDING && find_process(runtime, news->context)) {
        jit_notifiers_drain(watch->notifiers);
        g_hash_table_remove(watch->processes, news->context);
    }
}

static void poll_all(struct runtime *runtime, bool is_last)
{
    struct jit_watch *watch = (struct jit_watch *)runtime;
    jit_notifiers_drain(watch->notifiers);
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, watch->processes);
    for (void *process; g_hash_table_iter_next(&processes, NULL, &process);)
        jit_sources_poll(process, is_last);
}

/* The pid may have another program's memory by now, but the files are still this one's. */
static void read_remains(struct runtime *runtime, const struct context *context)
{
    struct jit_process *process = find_process(runtime, context);
    if (!process)
        return;
    jit_notifiers_drain(process->watch->notifiers);
    g_ptr_array_set_size(process->descriptors, 0);
    jit_sources_poll(process, true);
}

static void find_code(struct runtime *runtime, const struct context *context, uint64_t address,
                      struct unwind_code *code)
{
    const struct module *module = code->owner;
    struct jit_process *process = module->kind == MODULE_ANONYMOUS ? find_process(runtime, context) : NULL;
    if (process)
        process->has_unnamed_code = true;
    const struct jit_symbol *function =
        module->kind == MODULE_JIT ? jit_object_function_at(module->backing, address) : NULL;
    if (!function)
        return;
    code->function_start = function->address;
    code->function_size = function->size;
    code->start = MAX(code->start, function->address);
    code->end = MIN(code->end, function->address + function->size);
}

static const struct source_frame *describe(struct runtime *runtime, const struct module *module, uint64_t address,
                                           bool with_lines, size_t *count)
{
    if (module->kind != MODULE_JIT)
        return NULL;
    struct jit_object *object = module->backing;
    if (object->is_whole_elf && with_lines && jit_object_binary(object) && binary_dwarf(jit_object_binary(object)))
        return source_frames_at(jit_object_binary(object), address, true, count);
    const struct jit_symbol *function = jit_object_function_at(object, address);
    const struct jit_line *line = jit_object_line_at(object, address);
    if (!function)
        return NULL;
    struct source_frame *only = &((struct jit_watch *)runtime)->described;
    *only = (struct source_frame){function->name, line ? line->file : NULL, line ? line->line : 0};
    *count = 1;
    return only;
}

static bool find_naming(struct runtime *runtime, const struct context *context, struct naming *naming)
{
    const struct jit_process *process = find_process(runtime, context);
    if (!process || !process->kind)
        return false;
    *naming = (struct naming){
        .complete_ns = process->named_until_ns,
        .is_buffered = process->kind->buffers_jitdump && process->jitdump && !process->perf_map,
        .comes_on_request = process->kind->maps_on_request,
        .advice = process->kind->advice,
    };
    return true;
}

static void destroy(struct runtime *runtime)
{
    struct jit_watch *watch = (struct jit_watch *)runtime;
    g_hash_table_unref(watch->processes);
    jit_notifiers_destroy(watch->notifiers);
    g_free(watch);
}

struct runtime *jit_watch_create(const struct runtime_setup *setup)
{
    struct jit_watch *watch = g_new(struct jit_watch, 1);
    *watch = (struct jit_watch){
        .runtime = {hear, poll_all, read_remains, find_code, describe, find_naming, destroy},
        .setup = *setup,
        .processes = g_hash_table_new_full(NULL, NULL, NULL, process_destroy),
        .notifiers = jit_notifiers_create(&watch->setup),
    };
    return &watch->runtime;
}
