#include "runtime/jit.h"

#include <fnmatch.h>

#include "arch/instruction.h"
#include "runtime/jit_process.h"
#include "runtime/modules.h"
#include "symbols/symbol_table.h"

enum {
    HOST_SEARCH_BYTES = 1024
};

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

/* Where the function first jumps through a pointer, its frame is set up. */
static uint64_t find_host_pc(const struct module *module, const char *name)
{
    uint8_t code[HOST_SEARCH_BYTES];
    struct symbol host;
    if (!binary_find_symbol(module->backing, name, &host))
        return 0;
    size_t size = binary_read(module->backing, host.address, code, sizeof code);
    struct instruction_outline at;
    for (size_t offset = 0; instruction_outline(code + offset, size - offset, host.address + offset, &at);
         offset += at.length) {
        if (at.flow == FLOW_JUMP && !at.is_direct)
            return at.address + module->bias;
    }
    return 0;
}

static void take_kind(struct jit_process *process, const struct runtime_kind *kind, const struct module *module)
{
    struct kernel *kernel = process->watch->setup.kernel;
    process->kind = kind;
    if (kind->host && !process->host_pc)
        process->host_pc = find_host_pc(module, kind->host);
    if (kind->has_own_stacks && kernel)
        kernel_state(kernel)->has_foreign_stacks = true;
}

static void recognise(struct jit_watch *watch, const struct announcement *news)
{
    struct module *module = news->module;
    bool is_file = module->kind == MODULE_FILE && module->backing;
    const struct runtime_kind *kind = is_file ? runtime_kind_of_module(binary_name(module->backing)) : NULL;
    if (!kind && !jit_sources_may_be_in(module))
        return;
    struct jit_process *process = find_process(&watch->runtime, news->context) ?: add_process(watch, news->context);
    if (kind)
        take_kind(process, kind, module);
    jit_sources_find(process, module, news->mapping);
    jit_sources_poll(process, !watch->setup.kernel);
}

/* The child already has the parent's modules and regions. */
static void inherit(struct jit_watch *watch, struct context *child, const struct jit_process *parent)
{
    struct jit_process *process = add_process(watch, child);
    process->kind = parent->kind;
    process->host_pc = parent->host_pc;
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
    struct jit_process *process = code->is_generated ? find_process(runtime, context) : NULL;
    const struct runtime_kind *kind = process ? process->kind : NULL;
    if (process) {
        process->has_unnamed_code |= module->kind == MODULE_ANONYMOUS;
        process->had_unnamed_code |= process->has_unnamed_code;
        code->host_pc = process->host_pc;
        code->switches_stacks = kind && kind->has_own_stacks;
    }
    const struct jit_symbol *function =
        module->kind == MODULE_JIT ? jit_object_function_at(module->backing, address) : NULL;
    if (!function)
        return;
    /* Only its instructions tell whether a function keeps a frame pointer. */
    if (!code->binary && module_at(context, address) == module) {
        struct process_memory live = process_memory_of(context_live_thread(context));
        jit_object_learn_code(module->backing, &live.memory);
        code->binary = module_binary(module);
    }
    code->is_root = kind && kind->root && fnmatch(kind->root, function->name, 0) == 0;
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
    static const struct runtime_kind unknown;
    if (!process || (!process->kind && !process->jitdump))
        return false;
    const struct runtime_kind *kind = process->kind ?: &unknown;
    bool has_source = process->jitdump || process->perf_map;
    *naming = (struct naming){
        .complete_ns = process->named_until_ns,
        .is_buffered = kind->buffers_jitdump && process->jitdump && !process->perf_map,
        .may_come_late = process->jitdump && !process->perf_map,
        .comes_on_request = kind->maps_on_request,
        .advice = has_source && !kind->maps_on_request ? NULL : kind->advice,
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

struct runtime *jit_runtime_create(const struct runtime_setup *setup)
{
    struct jit_watch *watch = g_new(struct jit_watch, 1);
    *watch = (struct jit_watch){
        .runtime = {hear, poll_all, read_remains, find_code, describe, find_naming, .destroy = destroy},
        .setup = *setup,
        .processes = g_hash_table_new_full(NULL, NULL, NULL, process_destroy),
        .notifiers = jit_notifiers_create(&watch->setup),
    };
    return &watch->runtime;
}
