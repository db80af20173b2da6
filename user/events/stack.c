#include "events/stack.h"

#include <string.h>

#include "base/arena.h"

enum {
    SET_BYTES_PER_ENTRY = 24
};

struct node {
    struct stack stack;
    /* Consecutive samples share most of their outer frames, so this spares nearly every push its hash lookup. */
    const struct stack *last_callee;
};

struct stack_table {
    struct arena arena;
    size_t size;
    GHashTable *strings, *modules, *frames, *stacks; /* sets; their members compare strings by address */
    const struct stack *last_root;
};

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return (hash ^ hash >> 32 ^ value) * UINT64_C(0x9e3779b97f4a7c15);
}

static unsigned hash_module(const void *key)
{
    const struct frame_module *module = key;
    return mix(mix(mix(0, (uintptr_t)module->name), (uintptr_t)module->path), (uintptr_t)module->build_id) >> 32;
}

static gboolean equal_modules(const void *left, const void *right)
{
    const struct frame_module *a = left, *b = right;
    return a->name == b->name && a->path == b->path && a->build_id == b->build_id;
}

static unsigned hash_frame(const void *key)
{
    const struct frame *frame = key;
    return mix(mix(mix(frame->line, frame->address), (uintptr_t)frame->function), (uintptr_t)frame->module) >> 32;
}

static gboolean equal_frames(const void *left, const void *right)
{
    const struct frame *a = left, *b = right;
    return a->address == b->address && a->function == b->function && a->module == b->module && a->kind == b->kind &&
           a->inlined == b->inlined && a->module_address == b->module_address && a->file == b->file &&
           a->line == b->line && a->language == b->language;
}

static unsigned hash_stack(const void *key)
{
    const struct stack *stack = key;
    return mix(mix(0, (uintptr_t)stack->caller), (uintptr_t)stack->frame) >> 32;
}

static gboolean equal_stacks(const void *left, const void *right)
{
    const struct stack *a = left, *b = right;
    return a->caller == b->caller && a->frame == b->frame;
}

struct stack_table *stack_table_create(void)
{
    struct stack_table *table = g_new(struct stack_table, 1);
    *table = (struct stack_table){.strings = g_hash_table_new(g_str_hash, g_str_equal),
                                  .modules = g_hash_table_new(hash_module, equal_modules),
                                  .frames = g_hash_table_new(hash_frame, equal_frames),
                                  .stacks = g_hash_table_new(hash_stack, equal_stacks)};
    return table;
}

void stack_table_destroy(struct stack_table *table)
{
    g_hash_table_unref(table->strings);
    g_hash_table_unref(table->modules);
    g_hash_table_unref(table->frames);
    g_hash_table_unref(table->stacks);
    arena_deinit(&table->arena);
    g_free(table);
}

size_t stack_table_size(const struct stack_table *table)
{
    return table->size;
}

/* The member of `set` that equals `wanted`, which is copied if there is none. */
static const void *intern(struct stack_table *table, GHashTable *set, const void *wanted, size_t size)
{
    void *member = g_hash_table_lookup(set, wanted);
    if (!member) {
        member = memcpy(arena_alloc(&table->arena, 1, size), wanted, size);
        g_hash_table_add(set, member);
        table->size += size + SET_BYTES_PER_ENTRY;
    }
    return member;
}

static const char *intern_string(struct stack_table *table, const char *string)
{
    return intern(table, table->strings, string, strlen(string) + 1);
}

const struct frame_module *stack_table_module(struct stack_table *table, const struct frame_module *module)
{
    struct frame_module wanted = {.id = g_hash_table_size(table->modules) + 1,
                                  .name = intern_string(table, module->name),
                                  .path = intern_string(table, module->path ? module->path : ""),
                                  .build_id = intern_string(table, module->build_id ? module->build_id : "")};
    return intern(table, table->modules, &wanted, sizeof wanted);
}

const struct frame *stack_table_frame(struct stack_table *table, const struct frame *frame)
{
    struct frame wanted = *frame;
    wanted.id = g_hash_table_size(table->frames) + 1;
    wanted.function = intern_string(table, frame->function);
    wanted.file = frame->file ? intern_string(table, frame->file) : NULL;
    wanted.module = g_hash_table_lookup(table->modules, frame->module);
    if (!wanted.module)
        wanted.module = stack_table_module(table, frame->module);
    return intern(table, table->frames, &wanted, sizeof wanted);
}

const struct stack *stack_table_push(struct stack_table *table, const struct stack *caller, const struct frame *frame)
{
    const struct stack **last = caller ? &((struct node *)caller)->last_callee : &table->last_root;
    if (!*last || (*last)->frame != frame) {
        struct node wanted = {.stack = {g_hash_table_size(table->stacks) + 1, caller ? caller->depth + 1 : 1,
                                        caller ? caller->is_incomplete : frame->kind == FRAME_TRUNCATED, frame,
                                        caller}};
        *last = intern(table, table->stacks, &wanted, sizeof wanted);
    }
    return *last;
}

const struct stack *stack_table_truncated(struct stack_table *table)
{
    static const struct frame_module nowhere = {.name = "", .path = "", .build_id = ""};
    static const struct frame frame = {.kind = FRAME_TRUNCATED, .function = "[truncated]", .module = &nowhere};
    return stack_table_push(table, NULL, stack_table_frame(table, &frame));
}

bool stack_is_incomplete(const struct stack *stack)
{
    return stack && stack->is_incomplete;
}

bool stack_folds_away(struct stack_fold *fold, const struct stack *node)
{
    const struct frame *frame = node->frame;
    if (!frame->language)
        return fold->inner && g_str_equal(frame->module->name, fold->inner->module->name);
    const struct stack *outer = node->caller;
    while (outer && !outer->frame->language)
        outer = outer->caller;
    fold->inner = outer ? frame : NULL;
    return false;
}

const struct stack *stack_from_function(const struct stack *stack, const char *function)
{
    for (const struct stack *node = stack; node; node = node->frame->inlined ? node->caller : NULL) {
        size_t length = strlen(node->frame->function);
        if (strncmp(function, node->frame->function, length) == 0 && (!function[length] || function[length] == '('))
            return node;
    }
    return stack;
}
