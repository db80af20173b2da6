#include "stacks/goroutine_snapshot.h"

#include "base/cached_memory.h"
#include "proc/process_memory.h"
#include "runtime/modules.h"
#include "symbols/symbol_table.h"

enum {
    MAX_ROUNDS = 8
};

struct search {
    struct stacks *stacks;
    struct context *context;
    struct go_runtime runtime;
    struct process_memory live;
    GArray *threads; /* struct thread_snapshot, of this round; NULL in the first */
    struct unwind_frame frames[UNWIND_MAX_FRAMES];
};

static bool has_yet_to_begin(const struct context *context, uint64_t pc)
{
    const struct module *module = module_at(context, pc);
    const struct symbol *function =
        module && module_binary(module) ? binary_function_at(module_binary(module), pc - module->bias) : NULL;
    return function && function->address == pc - module->bias;
}

static const struct stack *stack_at_rest(struct search *search, uint64_t address, const struct goroutine *goroutine)
{
    bool is_return = !has_yet_to_begin(search->context, goroutine->pc);
    struct registers registers = {.known = REGISTER_BIT(REGISTER_PC) | REGISTER_BIT(REGISTER_SP) |
                                           REGISTER_BIT(REGISTER_FP)};
    registers.value[REGISTER_PC] = goroutine->pc - is_return;
    registers.value[REGISTER_SP] = goroutine->sp;
    registers.value[REGISTER_FP] = goroutine->fp;
    auto_cached_memory stack = cached_memory_of(&search->live.memory);
    size_t count;
    enum unwind_end end =
        stacks_unwind(search->stacks, search->context, &registers, &stack.memory, search->frames, NULL, &count);
    struct goroutine after;
    if (!goroutine_read(&search->runtime, &search->live.memory, address, &after) ||
        memcmp(&after, goroutine, sizeof after) != 0)
        return NULL;
    search->frames[0].pc = goroutine->pc;
    search->frames[0].is_return = is_return;
    return stacks_name(search->stacks, search->context, search->frames, count, end, NULL);
}

static const struct stack *stack_on_thread(const struct search *search, const struct goroutine *goroutine)
{
    for (size_t i = 0; search->threads && i < search->threads->len; i++) {
        const struct thread_snapshot *thread = &g_array_index(search->threads, struct thread_snapshot, i);
        if (thread->is_taken && thread->own_sp >= goroutine->stack_low && thread->own_sp < goroutine->stack_high)
            return thread->user;
    }
    return NULL;
}

/* Takes those that it settles off the list. */
static void take_round(struct search *search, GArray *addresses, bool is_last, GArray *snapshots)
{
    size_t left = 0;
    for (size_t i = 0; i < addresses->len; i++) {
        uint64_t address = g_array_index(addresses, uint64_t, i);
        struct goroutine_snapshot one = {0};
        if (!goroutine_read(&search->runtime, &search->live.memory, address, &one.goroutine))
            continue;
        one.stack =
            one.goroutine.pc ? stack_at_rest(search, address, &one.goroutine) : stack_on_thread(search, &one.goroutine);
        if (!one.stack && is_last)
            one.stack = stacks_name(search->stacks, NULL, NULL, 0, UNWIND_UNREADABLE_STACK, NULL);
        if (one.stack)
            g_array_append_val(snapshots, one);
        else
            g_array_index(addresses, uint64_t, left++) = address;
    }
    g_array_set_size(addresses, left);
}

static bool find_runtime(struct search *search, GError **error)
{
    const GPtrArray *mapped = tracked_of(search->context)->mapped;
    for (size_t i = 0; i < mapped->len; i++) {
        const struct module *module = mapped->pdata[i];
        if (module->kind == MODULE_FILE && module->backing && binary_is_go(module->backing))
            return go_runtime_find(module->backing, module->bias, &search->live.memory, &search->runtime, error);
    }
    return fail(error, STATUS_NOT_FOUND, "process %d is no Go program", search->context->pid);
}

static int by_id(const void *a, const void *b)
{
    uint64_t first = ((const struct goroutine *)a)->id, second = ((const struct goroutine *)b)->id;
    return (first > second) - (first < second);
}

GArray *goroutine_snapshots_take(struct snapshotter *snapshotter, struct stacks *stacks, struct context *context,
                                 GError **error)
{
    g_autofree struct search *search = g_new0(struct search, 1);
    search->stacks = stacks;
    search->context = context;
    search->live = process_memory_of(context_live_thread(context));
    g_autoptr(GArray) addresses =
        find_runtime(search, error) ? goroutines_list(&search->runtime, &search->live.memory, error) : NULL;
    if (!addresses)
        return NULL;
    g_autoptr(GArray) snapshots = g_array_new(false, false, sizeof(struct goroutine_snapshot));
    for (unsigned round = 0; addresses->len; round++) {
        if (round && !(search->threads = snapshotter_take(snapshotter, context, error)))
            return NULL;
        take_round(search, addresses, round == MAX_ROUNDS, snapshots);
        g_clear_pointer(&search->threads, g_array_unref);
    }
    g_array_sort(snapshots, by_id);
    return g_steal_pointer(&snapshots);
}
