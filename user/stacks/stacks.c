#include "stacks/stacks.h"

#include "base/clock.h"
#include "base/log.h"
#include "proc/process_memory.h"
#include "runtime/modules.h"
#include "runtime/recipes.h"
#include "symbols/kernel.h"

enum {
    MAX_TABLE_BYTES = 24 << 20,
    /* Each new process brings new addresses, so a table that is kept longer mostly holds those of the dead. */
    MAX_TABLE_SECONDS = 60,
};

/*
 * The frames at one pc, outermost first. Module 0 is no module, or the kernel. For a spot, `module_id` and `pc` hold
 * its identity and position.
 */
struct place {
    uint64_t module_id, pc;
    bool is_return, is_spot;
    uint32_t frame_count;
    const struct frame *frames[];
};

struct stacks {
    struct runtimes *runtimes;
    bool with_lines;
    struct stack_table *table;
    GHashTable *places; /* a set of struct place */
    uint64_t table_began_ns;
    size_t carried_bytes;   /* what the table began with */
    GHashTable *successors; /* during a renewal: an old stack -> the same in the new table */
    GThread *kernel_reader; /* sets one of the next two */
    struct kernel_symbols *kernel;
    GError *kernel_failure;
    bool has_tried_kernel;
    bool is_hurried; /* for the present record */
    struct unwind_frame frames[UNWIND_MAX_FRAMES + 1];
    struct trail trail;
};

struct code_search {
    struct runtimes *runtimes;
    const struct context *context;
    uint64_t time_ns;
};

static guint hash_place(const void *key)
{
    const struct place *place = key;
    return (place->pc + place->module_id + (place->module_id << 40)) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

static gboolean places_equal(const void *a, const void *b)
{
    const struct place *first = a, *second = b;
    return first->pc == second->pc && first->module_id == second->module_id && first->is_return == second->is_return &&
           first->is_spot == second->is_spot;
}

struct stacks *stacks_create(struct runtimes *runtimes, bool with_lines)
{
    struct stacks *stacks = g_new0(struct stacks, 1);
    stacks->runtimes = runtimes;
    stacks->with_lines = with_lines;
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

static bool find_code(void *user, uint64_t address, struct unwind_code *code)
{
    const struct code_search *search = user;
    return search->context && runtimes_find_code(search->runtimes, search->context, address, search->time_ns, code);
}

static enum unwind_end unwind_at(struct code_search search, struct unwind_request request, struct unwind_frame *frames,
                                 size_t *count)
{
    struct process_memory text = process_memory_of(search.context ? context_live_thread(search.context) : 0);
    request.text = search.context ? &text.memory : NULL;
    request.find_code = find_code;
    request.user = &search;
    return unwind(&request, frames, count);
}

enum unwind_end stacks_unwind(struct stacks *stacks, const struct context *context, const struct registers *registers,
                              const struct memory *stack, struct unwind_frame *frames, struct registers *all_registers,
                              size_t *count)
{
    return unwind_at((struct code_search){stacks->runtimes, context, TIME_LATEST},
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

static const struct place *name_user_place(struct stacks *stacks, const struct place *key, const struct module *module)
{
    struct frame_module described = {.name = "[unknown]", .path = "[unknown]", .build_id = ""};
    struct frame frame = {.address = key->pc, .module_address = key->pc};
    const struct source_frame *sources = NULL;
    size_t count = 0;
    if (module) {
        described = (struct frame_module){.name = module->name, .path = module->path, .build_id = module->build_id};
        frame.kind = module->kind == MODULE_JIT || module->kind == MODULE_ANONYMOUS ? FRAME_JIT : FRAME_NATIVE;
        frame.module_address -= module->bias;
        sources = runtimes_describe(stacks->runtimes, module, key->pc - key->is_return, stacks->with_lines, &count);
    }
    frame.module = stack_table_module(stacks->table, &described);
    struct source_frame nameless = {module && module->kind == MODULE_UPROBES ? "[uprobes]" : "[unknown]", NULL, 0};
    return add_place(stacks, key, frame, sources ? sources : &nameless, sources ? count : 1);
}

static void *read_kernel_symbols(void *user)
{
    struct stacks *stacks = user;
    stacks->kernel = kernel_symbols_load("/proc/kallsyms", &stacks->kernel_failure);
    return NULL;
}

void stacks_expect_kernel_frames(struct stacks *stacks)
{
    if (!stacks->has_tried_kernel)
        stacks->kernel_reader = g_thread_new("snag-kallsyms", read_kernel_symbols, stacks);
    stacks->has_tried_kernel = true;
}

static const struct place *name_kernel_place(struct stacks *stacks, const struct place *key)
{
    stacks_expect_kernel_frames(stacks);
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

/* Managed frames go between an interpreter's frame and the functions that were inlined into it. */
enum place_part {
    PART_PHYSICAL = 1 << 1,
    PART_INLINED = 1 << 2,
    PARTS_ALL = PART_PHYSICAL | PART_INLINED,
};

static const struct stack *push_place(struct stacks *stacks, const struct stack *stack, const struct place *place,
                                      unsigned parts)
{
    for (size_t i = !(parts & PART_PHYSICAL); i < (parts & PART_INLINED ? place->frame_count : 1); i++)
        stack = stack_table_push(stacks->table, stack, place->frames[i]);
    return stack;
}

/* Pushes a nameless frame for stacks_name_late(). Its `module_address` holds `parts`, and `is_return` in bit 0. */
static const struct stack *push_put_off(struct stacks *stacks, const struct stack *stack, const struct place *key,
                                        enum frame_kind kind, unsigned parts)
{
    static const struct frame_module nowhere = {.name = "", .path = "", .build_id = ""};
    struct frame frame = {
        .kind = kind, .function = "", .module = &nowhere, .address = key->pc, .module_address = parts | key->is_return};
    return stack_table_push(stacks->table, stack, stack_table_frame(stacks->table, &frame));
}

static const struct stack *push_user_frame(struct stacks *stacks, const struct stack *stack,
                                           const struct unwind_frame *frame, unsigned parts)
{
    const struct module *module = frame->owner;
    struct place key = {module ? module->id : 0, frame->pc, .is_return = frame->is_return};
    const struct place *place = g_hash_table_lookup(stacks->places, &key);
    if (!place && stacks->is_hurried && module && module->kind == MODULE_FILE)
        return push_put_off(stacks, stack, &key, FRAME_NATIVE, parts);
    return push_place(stacks, stack, place ?: name_user_place(stacks, &key, module), parts);
}

static const struct stack *push_kernel_frame(struct stacks *stacks, const struct stack *stack, uint64_t pc,
                                             bool is_return)
{
    struct place key = {0, pc, .is_return = is_return};
    const struct place *place = g_hash_table_lookup(stacks->places, &key);
    if (!place && stacks->is_hurried && !stacks->kernel)
        return push_put_off(stacks, stack, &key, FRAME_KERNEL, PARTS_ALL);
    return push_place(stacks, stack, place ?: name_kernel_place(stacks, &key), PARTS_ALL);
}

static bool is_put_off(const struct frame *frame)
{
    return !*frame->function && !*frame->module->name;
}

static const struct stack *push_put_off_frame(struct stacks *stacks, const struct stack *caller,
                                              const struct context *context, const struct frame *frame,
                                              uint64_t time_ns)
{
    bool is_return = frame->module_address & 1;
    struct region region = {0};
    if (frame->kind == FRAME_KERNEL)
        return push_kernel_frame(stacks, caller, frame->address, is_return);
    region_at(context, frame->address - is_return, time_ns, &region);
    return push_user_frame(stacks, caller,
                           &(struct unwind_frame){frame->address, .owner = region.module, .is_return = is_return},
                           frame->module_address & PARTS_ALL);
}

/* `is_return`: the stack's innermost frame had called another. */
static const struct stack *name_late(struct stacks *stacks, const struct stack *stack, bool is_return,
                                     const struct late_naming *naming)
{
    if (!stack)
        return NULL;
    const struct frame *frame = stack->frame;
    bool caller_is_return = is_return || (frame->kind != FRAME_KERNEL && !frame->inlined);
    const struct stack *caller = name_late(stacks, stack->caller, caller_is_return, naming);
    if (is_put_off(frame))
        return push_put_off_frame(stacks, caller, naming->context, frame, naming->time_ns);
    struct module *module = naming->find_module ? naming->find_module(naming, frame, is_return) : NULL;
    if (module) {
        struct unwind_frame found = {.pc = frame->address, .owner = module, .is_return = is_return};
        frame = stacks_name(stacks, NULL, &found, 1, UNWIND_ROOT, NULL)->frame;
    }
    return stacks_push(stacks, caller, frame);
}

const struct stack *stacks_name_late(struct stacks *stacks, const struct stack *stack, const struct late_naming *naming)
{
    return name_late(stacks, stack, false, naming);
}

/* What cannot be confirmed is not remembered, since the next sample may have better luck. */
static const struct stack *push_spot(struct stacks *stacks, const struct stack *stack, const struct context *context,
                                     const struct spot *spot)
{
    struct place key = {spot->identity, spot->position, .is_spot = true};
    const struct place *place = g_hash_table_lookup(stacks->places, &key);
    if (place)
        return push_place(stacks, stack, place, PARTS_ALL);
    struct spot_names names = {0};
    spot->runtime->name_spot(spot->runtime, context, spot, &names);
    if (!names.module)
        return stack;
    struct frame_module module = {
        .name = names.module->name, .path = names.module->path, .build_id = names.module->build_id};
    struct frame frame = {.kind = FRAME_JIT,
                          .function = "[unknown]",
                          .module = stack_table_module(stacks->table, &module),
                          .language = names.language};
    if (!names.count)
        return stack_table_push(stacks->table, stack, stack_table_frame(stacks->table, &frame));
    frame.address = frame.module_address = names.address;
    return push_place(stacks, stack, add_place(stacks, &key, frame, names.frames, names.count), PARTS_ALL);
}

const struct stack *stacks_name(struct stacks *stacks, const struct context *context, const struct unwind_frame *frames,
                                size_t count, enum unwind_end end, const struct spots *spots)
{
    const struct stack *stack =
        end == UNWIND_ROOT && !(spots && spots->is_cut) ? NULL : stack_table_truncated(stacks->table);
    size_t left = spots && spots->items ? spots->items->len : 0;
    const struct spot *all = left ? (const struct spot *)spots->items->data : NULL;
    for (size_t i = count + 1; i-- > 0;) {
        bool has_spots = left && all[left - 1].native == i;
        bool is_shown = i < count && !(has_spots && all[left - 1].replaces);
        if (is_shown)
            stack = push_user_frame(stacks, stack, &frames[i], has_spots ? PART_PHYSICAL : PARTS_ALL);
        while (left && all[left - 1].native == i)
            stack = push_spot(stacks, stack, context, &all[--left]);
        if (is_shown && has_spots)
            stack = push_user_frame(stacks, stack, &frames[i], PART_INLINED);
    }
    return stack;
}

bool stacks_find_recipe(struct stacks *stacks, const struct context *context, struct recipe *recipe)
{
    return runtimes_find_recipe(stacks->runtimes, context, recipe);
}

struct spots stacks_find_spots(struct stacks *stacks, struct walked walked)
{
    struct spots spots = {0};
    struct recipe recipe;
    walked.has_trail = walked.registers->thread_pointer && stacks_find_recipe(stacks, walked.context, &recipe);
    if (walked.has_trail) {
        recipe_walk(&recipe, walked.context->pid, walked.registers, walked.stack, &stacks->trail);
        walked.trail = stacks->trail.steps;
        walked.trail_length = stacks->trail.count;
        spots.is_cut = stacks->trail.is_cut;
    }
    runtimes_find_spots(stacks->runtimes, &walked, &spots);
    return spots;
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

const struct stack *stacks_of_kernel(struct stacks *stacks, const struct stack *caller, const void *pcs, size_t count)
{
    const struct stack *stack = caller;
    for (size_t i = count; i-- > 0;)
        stack = push_kernel_frame(stacks, stack, ((const uint64_t *)pcs)[i], i > 0);
    return stack;
}

const char *stacks_shortfall(enum unwind_end end)
{
    return end == UNWIND_ROOT ? NULL : unwind_end_reason(end);
}

struct recorded_stack stacks_user_part(struct stacks *stacks, const struct context *context,
                                       const struct record *record, struct stack_origin origin)
{
    if (!(record->flags & RECORD_HAS_USER_STACK))
        return (struct recorded_stack){0};
    const struct memory_piece pieces[] = {record_section(record, SECTION_STACK),
                                          record_section(record, SECTION_INTERRUPTED_STACK),
                                          record_section(record, SECTION_OTHER_STACK)};
    struct memory_snapshot snapshot = memory_snapshot_of(pieces, G_N_ELEMENTS(pieces));
    struct registers registers = record_registers(record);
    struct unwind_request request = {.registers = &registers,
                                     .stack = &snapshot.memory,
                                     .switches = &record->switches,
                                     .starts_at_return = origin.returned_from};
    struct code_search search = {stacks->runtimes, context, record->time_ns};

    struct unwind_frame *frames = stacks->frames;
    struct unwind_code left;
    size_t count, before = origin.returned_from && find_code(&search, origin.returned_from, &left);
    if (before)
        frames[0] = (struct unwind_frame){.pc = origin.returned_from, .owner = left.owner};
    enum unwind_end end = unwind_at(search, request, frames + before, &count);
    if (end != UNWIND_ROOT && (record->flags & RECORD_MAYBE_IN_TRAP)) {
        registers.value[REGISTER_PC]--;
        end = unwind_at(search, request, frames + before, &count);
    }
    if (before + count)
        frames[0].pc -= origin.moved_by;
    bool is_cut = end == UNWIND_UNREADABLE_STACK && (record->flags & RECORD_STACK_CUT);
    auto_spots spots = {.is_cut = record->flags & RECORD_TRAIL_CUT};
    struct walked walked = {context,
                            &registers,
                            &snapshot.memory,
                            frames,
                            before + count,
                            end == UNWIND_ROOT,
                            record->flags & RECORD_HAS_TRAIL,
                            (const void *)record_section(record, SECTION_TRAIL).bytes,
                            record->trail_length};
    if (context)
        runtimes_find_spots(stacks->runtimes, &walked, &spots);
    const char *shortfall = is_cut ? "larger than the limit on copying" : stacks_shortfall(end);
    return (struct recorded_stack){stacks_name(stacks, context, frames, before + count, end, &spots),
                                   shortfall
                                       ?: spots.is_cut ? "managed frames too many, or unreadable"
                                                       : NULL};
}

struct recorded_stack stacks_of_record(struct stacks *stacks, const struct context *context,
                                       const struct record *record, struct stack_origin origin)
{
    stacks->is_hurried = origin.is_hurried;
    struct recorded_stack user = stacks_user_part(stacks, context, record, origin);
    const struct stack *stack =
        stacks_of_kernel(stacks, user.stack, record_section(record, SECTION_KERNEL_FRAMES).bytes, record->kernel_depth);
    stacks->is_hurried = false;
    while (record->kind != RECORD_TIMER && stack != user.stack && is_tracing_machinery(stack->frame->function))
        stack = stack->caller;
    return (struct recorded_stack){stack, user.shortfall};
}

const struct stack *stacks_push(struct stacks *stacks, const struct stack *caller, const struct frame *frame)
{
    return stack_table_push(stacks->table, caller, frame);
}

const struct stack *stacks_carry_over(struct stacks *stacks, const struct stack *stack)
{
    const struct stack *successor = stack ? g_hash_table_lookup(stacks->successors, stack) : NULL;
    if (!stack || successor)
        return successor;
    const struct stack *caller = stacks_carry_over(stacks, stack->caller);
    struct frame frame = *stack->frame;
    frame.module = stack_table_module(stacks->table, frame.module);
    successor = stack_table_push(stacks->table, caller, stack_table_frame(stacks->table, &frame));
    g_hash_table_insert(stacks->successors, (void *)stack, (void *)successor);
    return successor;
}

/* What must be carried over can be large by itself, and renewing for its sake would gain nothing. */
bool stacks_need_renewal(const struct stacks *stacks, uint64_t now_ns)
{
    return stack_table_size(stacks->table) >= MAX(MAX_TABLE_BYTES, 2 * stacks->carried_bytes) ||
           now_ns >= stacks->table_began_ns + MAX_TABLE_SECONDS * NS_PER_SECOND;
}

void stacks_renew(struct stacks *stacks, void (*keep)(void *user), void *user)
{
    struct stack_table *old = stacks->table;
    g_hash_table_remove_all(stacks->places);
    stacks->table = stack_table_create();
    stacks->successors = g_hash_table_new(NULL, NULL);
    keep(user);
    g_clear_pointer(&stacks->successors, g_hash_table_unref);
    stack_table_destroy(old);
    stacks->table_began_ns = clock_now_ns();
    stacks->carried_bytes = stack_table_size(stacks->table);
}
