#include "capture/dictionary.h"

#include "base/cursor.h"
#include "capture/version.h"

struct dictionary {
    struct stack_table *table;
    struct arena arena;
    GPtrArray *strings, *modules, *frames, *stacks, *threads; /* by id less 1 */
    const char *fault;
};

struct dictionary *dictionary_create(void)
{
    struct dictionary *dictionary = g_new(struct dictionary, 1);
    *dictionary = (struct dictionary){
        .table = stack_table_create(),
        .strings = g_ptr_array_new(),
        .modules = g_ptr_array_new(),
        .frames = g_ptr_array_new(),
        .stacks = g_ptr_array_new(),
        .threads = g_ptr_array_new(),
    };
    return dictionary;
}

void dictionary_destroy(struct dictionary *dictionary)
{
    stack_table_destroy(dictionary->table);
    arena_deinit(&dictionary->arena);
    g_ptr_array_unref(dictionary->strings);
    g_ptr_array_unref(dictionary->modules);
    g_ptr_array_unref(dictionary->frames);
    g_ptr_array_unref(dictionary->stacks);
    g_ptr_array_unref(dictionary->threads);
    g_free(dictionary);
}

static void note_fault(struct dictionary *dictionary, const char *fault)
{
    if (!dictionary->fault)
        dictionary->fault = fault;
}

const char *dictionary_fault(const struct dictionary *dictionary)
{
    return dictionary->fault;
}

static const void *find_required(struct dictionary *dictionary, const GPtrArray *defined, uint32_t id)
{
    if (id && id <= defined->len)
        return defined->pdata[id - 1];
    note_fault(dictionary, "an id has no definition");
    return NULL;
}

const char *dictionary_optional_string(struct dictionary *dictionary, uint32_t id)
{
    return id ? find_required(dictionary, dictionary->strings, id) : NULL;
}

const char *dictionary_string(struct dictionary *dictionary, uint32_t id)
{
    const char *string = dictionary_optional_string(dictionary, id);
    return string ? string : "";
}

const struct stack *dictionary_stack(struct dictionary *dictionary, uint32_t id)
{
    return id ? find_required(dictionary, dictionary->stacks, id) : NULL;
}

struct event_thread dictionary_thread(struct dictionary *dictionary, uint32_t id)
{
    const struct event_thread *thread = find_required(dictionary, dictionary->threads, id);
    return thread ? *thread : (struct event_thread){0};
}

static void define_strings(struct dictionary *dictionary, const struct capture_definitions *definitions)
{
    struct cursor raw = cursor_over(definitions->raw_strings, definitions->raw_strings_count);
    for (size_t i = 0; i < definitions->strings_count; i++) {
        const char *string = *definitions->strings[i] ? definitions->strings[i] : cursor_string(&raw);
        g_ptr_array_add(dictionary->strings, arena_strdup(&dictionary->arena, string));
    }
    if (raw.failed)
        note_fault(dictionary, "a string is missing");
}

static void define_module(struct dictionary *dictionary, const struct capture_module *definition)
{
    struct frame_module module = {
        .name = dictionary_string(dictionary, definition->name),
        .path = dictionary_string(dictionary, definition->path),
        .build_id = dictionary_string(dictionary, definition->build_id),
    };
    g_ptr_array_add(dictionary->modules, (void *)stack_table_module(dictionary->table, &module));
}

static void define_frame(struct dictionary *dictionary, const struct capture_frame *definition, uint8_t language)
{
    struct frame frame = {
        .kind = definition->kind <= FRAME_TRUNCATED ? definition->kind : FRAME_NATIVE,
        .inlined = definition->inlined,
        .function = dictionary_string(dictionary, definition->function),
        .module = find_required(dictionary, dictionary->modules, definition->module),
        .address = definition->address,
        .module_address = definition->module_address,
        .file = dictionary_optional_string(dictionary, definition->file),
        .line = definition->line,
        .language = language <= LANGUAGE_JAVASCRIPT ? language : LANGUAGE_NONE,
    };
    if (frame.module)
        g_ptr_array_add(dictionary->frames, (void *)stack_table_frame(dictionary->table, &frame));
}

static void define_thread(struct dictionary *dictionary, const struct capture_thread *definition)
{
    struct event_thread thread = {
        .pid = definition->pid,
        .tid = definition->tid,
        .comm = dictionary_string(dictionary, definition->comm),
        .process_comm = dictionary_string(dictionary, definition->process_comm),
        .cgroup = dictionary_string(dictionary, definition->cgroup),
    };
    g_ptr_array_add(dictionary->threads, arena_copy(&dictionary->arena, &thread, sizeof thread));
}

static uint32_t read_leb128(struct cursor *cursor)
{
    uint64_t number = cursor_uleb(cursor);
    cursor->failed |= number > UINT32_MAX;
    return cursor->failed ? 0 : number;
}

static void define_branch(struct dictionary *dictionary, struct cursor *branches)
{
    const struct stack *stack = dictionary_stack(dictionary, read_leb128(branches));
    uint32_t length = read_leb128(branches);
    if (branches->failed || length > CAPTURE_DEEPEST_STACK - (stack ? (uint32_t)stack->depth : 0))
        note_fault(dictionary, "a stack is cut off or too deep");
    for (; length && !dictionary->fault; length--) {
        const struct frame *frame = find_required(dictionary, dictionary->frames, read_leb128(branches));
        if (!frame)
            return;
        stack = stack_table_push(dictionary->table, stack, frame);
        g_ptr_array_add(dictionary->stacks, (void *)stack);
    }
}

void dictionary_define(struct dictionary *dictionary, const struct capture_definitions *definitions)
{
    define_strings(dictionary, definitions);
    for (size_t i = 0; i < definitions->modules_count; i++)
        define_module(dictionary, &definitions->modules[i]);
    for (size_t i = 0; i < definitions->frames_count; i++)
        define_frame(dictionary, &definitions->frames[i],
                     i < definitions->languages_count ? definitions->languages[i] : 0);
    for (size_t i = 0; i < definitions->threads_count; i++)
        define_thread(dictionary, &definitions->threads[i]);
    struct cursor branches = cursor_over(definitions->branches, definitions->branches_count);
    while (branches.left && !dictionary->fault)
        define_branch(dictionary, &branches);
}
