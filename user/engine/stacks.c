#include "engine/stacks.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/jit_watch.h"
#include "engine/placement.h"
#include "engine/processes.h"
#include "engine/sleepers.h"
#include "engine/tallies.h"
#include "proc/process_memory.h"
#include "symbols/kernel.h"

enum {
    MAX_TABLE_BYTES = 24 << 20,
    /* Each new process brings new addresses, so a table that is kept longer mostly holds those of the dead. */
    MAX_TABLE_SECONDS = 60,
};

/* The frames at one pc, outermost first. Module 0 is no module, or the kernel. */
struct place {
    uint64_t module_id, pc;
    bool is_return;
    uint32_t frame_count;
    const struct frame *frames[];
};

struct stacks {
    struct stack_table *table;
    GHashTable *places; /* a set of struct place */
    uint64_t table_began_ns;
    GThread *kernel_reader; /* sets one of the next two */
    struct kernel_symbols *kernel;
    GError *kernel_failure;
    bool has_tried_kernel;
    struct unwind_frame frames[UNWIND_MAX_FRAMES + 1];
};

struct code_search {
    struct engine *engine;
    struct context *context;
    uint64_t time_ns;
};

static guint hash_place(const void *key)
{
    const struct place *place = key;
    return (place->pc + (place->module_id << 40)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static gboolean places_equal(const void *a, const void *b)
{
    const struct place *first = a, *second = b;
    return first->pc == second->pc && first->module_id == second->module_id && first->is_return == second->is_return;
}

struct stacks *stacks_create(void)
{
    struct stacks *stacks = g_new0(struct stacks, 1);
    stacks->table = stack_table_create();
    stacks->table_began_ns = clock_now_ns();
    stacks->places = g_hash_table_new_full(hash_place, places_equal, g_free, NULL);
    return stacks;
}

void stacks_destroy(struct stacks *stacks)
{
    stack_table_destroy(stacks->table);
    g_hash_table_unref(stacks->places);
    g_clear_pointer(&stacks->kernel_reader, g_thread_join);
    g_clear_pointer(&stacks->kernel, kernel_symbols_destroy);
    g_clear_error(&stacks->kernel_failure);
    g_free(stacks);
}

struct binary *engine_module_binary(const struct module *module)
{
    if (module->kind == MODULE_JIT)
        return jit_module_binary(module);
    return module->kind == MODULE_FILE || module->kind == MODULE_VDSO ? module->backing : NULL;
}

static bool find_region(const struct context *context, uint64_t address, uint64_t time_ns, struct region *region)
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

struct module *engine_module_at(struct context *context, uint64_t address)
{
    struct region region;
    return find_region(context, address, TIME_LATEST, &region) ? region.module : NULL;
}

static bool find_code(void *user, uint64_t address, struct unwind_code *code)
{
    const struct code_search *search = user;
    struct region region;
    if (!search->context || !find_region(search->context, address, search->time_ns, &region))
        return false;
    struct module *module = region.module;
    *code = (struct unwind_code){
        .start = region.start,
        .end = region.end,
        .binary = engine_module_binary(module),
        .bias = module->bias,
        .is_generated = module->kind == MODULE_JIT || module->kind == MODULE_ANONYMOUS,
        .is_uprobes_page = module->kind == MODULE_UPROBES,
        .owner = module,
    };
    if (module->kind == MODULE_JIT)
        jit_module_code(module, address, code);
    else if (module->kind == MODULE_ANONYMOUS && search->engine->jit)
        jit_watch_unnamed(search->engine->jit, search->context);
    return true;
}

static enum unwind_end unwind_at(struct code_search search, struct unwind_request request, struct unwind_frame *frames,
                                 size_t *count)
{
    struct process_memory text = process_memory_of(search.context ? processes_live_thread(search.context) : 0);
    request.text = search.context ? &text.memory : NULL;
    request.find_code = find_code;
    request.user = &search;
    return unwind(&request, frames, count);
}

enum unwind_end engine_unwind(struct engine *engine, struct context *context, const struct registers *registers,
                              const struct memory *stack, struct unwind_frame *frames, struct registers *all_registers,
                              size_t *count)
{
    return unwind_at((struct code_search){engine, context, TIME_LATEST},
                     (struct unwind_request){.registers = registers, .stack = stack, .all_registers = all_registers},
                     frames, count);
}

/* `sources` are innermost first, and `frame` has what they share. */
static const struct place *add_place(struct stacks *stacks, const struct place *key, struct frame frame,
                                     const struct source_frame *sources, size_t count)
{
    struct place *place = g_malloc(sizeof(*place) + count * sizeof(*place->frames));
    *place = *key;
    place->frame_count = count;
    for (size_t i = 0; i < count; i++) {
        const struct source_frame *source = &sources[count - 1 - i];
        frame.inlined = i > 0;
        frame.function = source->function;
        frame.file = source->file;
        frame.line = source->line;
        place->frames[i] = stack_table_frame(stacks->table, &frame);
    }
    g_hash_table_add(stacks->places, place);
    return place;
}

static const struct place *name_user_place(struct engine *engine, const struct place *key, const struct module *module)
{
    struct frame_module described = {.name = "[unknown]", .path = "[unknown]", .build_id = ""};
    struct frame frame = {.address = key->pc, .module_address = key->pc};
    const struct source_frame *sources = NULL;
    size_t count = 0;
    if (module) {
        described = (struct frame_module){.name = module->name, .path = module->path, .build_id = module->build_id};
        frame.kind = module->kind == MODULE_JIT || module->kind == MODULE_ANONYMOUS ? FRAME_JIT : FRAME_NATIVE;
        frame.module_address -= module->bias;
        if (module->kind == MODULE_JIT)
            sources = jit_module_frames(module, key->pc - key->is_return, engine->options.source_lines, &count);
        else if (engine_module_binary(module))
            sources = source_frames_at(engine_module_binary(module), frame.module_address - key->is_return,
                                       engine->options.source_lines, &count);
    }
    frame.module = stack_table_module(engine->stacks->table, &described);
    struct source_frame nameless = {module && module->kind == MODULE_UPROBES ? "[uprobes]" : "[unknown]", NULL, 0};
    return add_place(engine->stacks, key, frame, sources ? sources : &nameless, sources ? count : 1);
}

static void *read_kernel_symbols(void *user)
{
    struct stacks *stacks = user;
    stacks->kernel = kernel_symbols_load("/proc/kallsyms", &stacks->kernel_failure);
    return NULL;
}

static void begin_kernel_symbols(struct stacks *stacks)
{
    if (!stacks->has_tried_kernel)
        stacks->kernel_reader = g_thread_new("snag-kallsyms", read_kernel_symbols, stacks);
    stacks->has_tried_kernel = true;
}

void stacks_expect_kernel_frames(struct engine *engine)
{
    begin_kernel_symbols(engine->stacks);
}

static const struct place *name_kernel_place(struct stacks *stacks, const struct place *key)
{
    begin_kernel_symbols(stacks);
    g_clear_pointer(&stacks->kernel_reader, g_thread_join);
    if (stacks->kernel_failure)
        log_warning("kernel frames have no names: %s", stacks->kernel_failure->message);
    g_clear_error(&stacks->kernel_failure);
    const char *module = "[kernel]";
    const char *name = stacks->kernel ? kernel_symbols_find(stacks->kernel, key->pc - key->is_return, &module) : NULL;
    struct frame frame = {.kind = FRAME_KERNEL, .address = key->pc, .module_address = key->pc};
    frame.module =
        stack_table_module(stacks->table, &(struct frame_module){.name = module, .path = module, .build_id = ""});
    return add_place(stacks, key, frame, &(struct source_frame){name ? name : "[unknown]", NULL, 0}, 1);
}

const struct stack *engine_name_stack(struct engine *engine, const struct unwind_frame *frames, size_t count,
                                      enum unwind_end end)
{
    struct stacks *stacks = engine->stacks;
    const struct stack *stack = end == UNWIND_ROOT ? NULL : stack_table_truncated(stacks->table);
    while (count--) {
        const struct module *module = frames[count].owner;
        struct place key = {module ? module->id : 0, frames[count].pc, frames[count].is_return, 0};
        const struct place *place = g_hash_table_lookup(stacks->places, &key) ?: name_user_place(engine, &key, module);
        for (size_t i = 0; i < place->frame_count; i++)
            stack = stack_table_push(stacks->table, stack, place->frames[i]);
    }
    return stack;
}

/* At a tracepoint the kernel's stack ends in the frames that took it there. */
static bool is_tracing_machinery(const char *function)
{
    static const char *const prefixes[] = {"bpf_", "__bpf_trace_", "__traceiter_", "[unknown]"};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
        if (g_str_has_prefix(function, prefixes[i]))
            return true;
    }
    return false;
}

const struct stack *stacks_of_kernel(struct engine *engine, const struct stack *caller, const uint64_t *pcs,
                                     size_t count)
{
    struct stacks *stacks = engine->stacks;
    const struct stack *stack = caller;
    for (size_t i = count; i-- > 0;) {
        struct place key = {0, pcs[i], i > 0, 0};
        const struct place *place = g_hash_table_lookup(stacks->places, &key) ?: name_kernel_place(stacks, &key);
        stack = stack_table_push(stacks->table, stack, place->frames[0]);
    }
    return stack;
}

const char *stacks_shortfall(enum unwind_end end)
{
    return end == UNWIND_ROOT ? NULL : unwind_end_reason(end);
}

static const struct stack *user_stack(struct code_search search, const struct record *record, const uint8_t *bytes,
                                      uint64_t returned_from)
{
    const struct memory_piece pieces[] = {
        {record->stack[0].address, record->stack[0].size, bytes},
        {record->stack[1].address, record->stack[1].size, bytes + record->stack[0].size},
    };
    struct memory_snapshot snapshot = memory_snapshot_of(pieces, G_N_ELEMENTS(pieces));
    struct registers registers = {.known = REGISTERS_ALL};
    memcpy(registers.value, record->thread.registers, sizeof(registers.value));
    struct unwind_request request = {
        .registers = &registers, .stack = &snapshot.memory, .starts_at_return = returned_from};

    struct unwind_frame *frames = search.engine->stacks->frames;
    struct unwind_code left;
    size_t count, before = returned_from && find_code(&search, returned_from, &left);
    if (before)
        frames[0] = (struct unwind_frame){.pc = returned_from, .owner = left.owner};
    enum unwind_end end = unwind_at(search, request, frames + before, &count);
    if (end != UNWIND_ROOT && (record->flags & RECORD_MAYBE_IN_TRAP)) {
        registers.value[REGISTER_PC]--;
        end = unwind_at(search, request, frames + before, &count);
    }
    /* A probe that was moved may sit in a later line, or in an inlined callee. */
    struct placement *placement;
    const struct site *site = record->site ? site_table_find(search.engine->sites, record->site, &placement) : NULL;
    if (site && before + count)
        frames[0].pc -= site->address - site->origin;
    bool is_cut = end == UNWIND_UNREADABLE_STACK && (record->flags & RECORD_STACK_CUT);
    tally_stack(search.engine, is_cut ? "larger than the limit on copying" : stacks_shortfall(end));
    return engine_name_stack(search.engine, frames, before + count, end);
}

const struct stack *stacks_user_part(struct engine *engine, struct context *context, const struct record *record,
                                     uint64_t returned_from)
{
    if (record->flags & RECORD_HAS_USER_STACK)
        return user_stack((struct code_search){engine, context, record->time_ns}, record,
                          (const uint8_t *)(record_kernel_frames(record) + record->kernel_depth), returned_from);
    if (record->kernel_depth)
        tally_stack(engine, NULL);
    return NULL;
}

const struct stack *stacks_of_record(struct engine *engine, struct context *context, const struct record *record,
                                     uint64_t returned_from)
{
    const struct stack *user = stacks_user_part(engine, context, record, returned_from);
    const struct stack *stack = stacks_of_kernel(engine, user, record_kernel_frames(record), record->kernel_depth);
    while (record->kind == RECORD_SWITCH_OUT && stack != user && is_tracing_machinery(stack->frame->function))
        stack = stack->caller;
    return stack;
}

const struct stack *stacks_push(struct engine *engine, const struct stack *caller, const struct frame *frame)
{
    return stack_table_push(engine->stacks->table, caller, frame);
}

const struct stack *stacks_carry_over(struct engine *engine, const struct stack *stack)
{
    if (!stack)
        return NULL;
    struct stack_table *table = engine->stacks->table;
    const struct stack *caller = stacks_carry_over(engine, stack->caller);
    struct frame frame = *stack->frame;
    frame.module = stack_table_module(table, frame.module);
    return stack_table_push(table, caller, stack_table_frame(table, &frame));
}

void stacks_bound_memory(struct engine *engine, uint64_t now_ns)
{
    struct stacks *stacks = engine->stacks;
    struct stack_table *old = stacks->table;
    if (stack_table_size(old) < MAX_TABLE_BYTES && now_ns - stacks->table_began_ns < MAX_TABLE_SECONDS * NS_PER_SECOND)
        return;
    stacks->table_began_ns = now_ns;
    if (engine->jit)
        jit_watch_release_samples(engine->jit);
    engine_emit(engine, &(struct event){.kind = EVENT_FORGET_STACKS});
    g_hash_table_remove_all(stacks->places);
    stacks->table = stack_table_create();
    sleepers_carry_over(engine);
    stack_table_destroy(old);
}
