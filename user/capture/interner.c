#include "capture/interner.h"

#include <string.h>

enum {
    ENTRY_OVERHEAD = 48,
    ADDRESS_HASH_BITS = 8,
};

/* A string of `string_ids`, and its id. */
struct known_string {
    const char *text;
    uint32_t id;
};

struct interner {
    GHashTable *string_ids, *thread_ids;
    /* Events in a flood bring the same few strings at the same addresses, and comparing is cheaper than hashing. */
    struct known_string by_address[1 << ADDRESS_HASH_BITS];
    struct capture_thread last_thread;
    uint32_t last_thread_id;
    size_t size;

    /* The capture's ids, by the source's. They differ, as a capture has only what its events use. */
    GArray *module_ids, *frame_ids, *stack_ids;
    uint32_t module_count, frame_count, stack_count;

    GPtrArray *strings;
    GByteArray *raw_strings, *branches, *languages;
    GArray *modules, *frames, *threads;
    size_t pending_size;

    GPtrArray *branch;
};

static guint thread_hash(const void *key)
{
    const struct capture_thread *thread = key;
    return thread->tid * 31u + thread->comm * 65599u + thread->cgroup;
}

static gboolean thread_equal(const void *left, const void *right)
{
    return !memcmp(left, right, sizeof(struct capture_thread));
}

struct interner *interner_create(void)
{
    struct interner *interner = g_new(struct interner, 1);
    *interner = (struct interner){
        .string_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .thread_ids = g_hash_table_new_full(thread_hash, thread_equal, g_free, NULL),
        .module_ids = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .frame_ids = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .stack_ids = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .strings = g_ptr_array_new(),
        .raw_strings = g_byte_array_new(),
        .branches = g_byte_array_new(),
        .languages = g_byte_array_new(),
        .modules = g_array_new(FALSE, FALSE, sizeof(struct capture_module)),
        .frames = g_array_new(FALSE, TRUE, sizeof(struct capture_frame)),
        .threads = g_array_new(FALSE, FALSE, sizeof(struct capture_thread)),
        .branch = g_ptr_array_new(),
    };
    return interner;
}

void interner_destroy(struct interner *interner)
{
    g_hash_table_unref(interner->string_ids);
    g_hash_table_unref(interner->thread_ids);
    g_array_unref(interner->module_ids);
    g_array_unref(interner->frame_ids);
    g_array_unref(interner->stack_ids);
    g_ptr_array_unref(interner->strings);
    g_byte_array_unref(interner->raw_strings);
    g_byte_array_unref(interner->branches);
    g_array_unref(interner->modules);
    g_array_unref(interner->frames);
    g_byte_array_unref(interner->languages);
    g_array_unref(interner->threads);
    g_ptr_array_unref(interner->branch);
    g_free(interner);
}

/* Takes over `key`. */
static uint32_t add_key(struct interner *interner, GHashTable *ids, void *key, size_t size)
{
    uint32_t id = g_hash_table_size(ids) + 1;
    g_hash_table_insert(ids, key, GUINT_TO_POINTER(id));
    interner->size += size + ENTRY_OVERHEAD;
    interner->pending_size += size;
    return id;
}

static struct known_string find_or_add_string(struct interner *interner, const char *string)
{
    void *text, *id;
    if (g_hash_table_lookup_extended(interner->string_ids, string, &text, &id))
        return (struct known_string){text, GPOINTER_TO_UINT(id)};
    char *copy = g_strdup(string);
    size_t size = strlen(copy) + 1;
    bool is_raw = !*copy || !g_utf8_validate(copy, -1, NULL);
    if (is_raw)
        g_byte_array_append(interner->raw_strings, (const guint8 *)copy, size);
    g_ptr_array_add(interner->strings, is_raw ? "" : copy);
    return (struct known_string){copy, add_key(interner, interner->string_ids, copy, size)};
}

uint32_t interner_string(struct interner *interner, const char *string)
{
    if (!string)
        return 0;
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    struct known_string *known = &interner->by_address[(uintptr_t)string * golden_ratio >> (64 - ADDRESS_HASH_BITS)];
    if (!known->text || strcmp(known->text, string) != 0)
        *known = find_or_add_string(interner, string);
    return known->id;
}

static uint32_t find_or_add_thread(struct interner *interner, const struct capture_thread *key)
{
    uint32_t id = GPOINTER_TO_UINT(g_hash_table_lookup(interner->thread_ids, key));
    if (id)
        return id;
    g_array_append_vals(interner->threads, key, 1);
    return add_key(interner, interner->thread_ids, g_memdup2(key, sizeof *key), sizeof *key);
}

uint32_t interner_thread(struct interner *interner, const struct event_thread *thread)
{
    struct capture_thread key = {.pid = thread->pid, .tid = thread->tid};
    key.comm = interner_string(interner, thread->comm);
    key.process_comm = interner_string(interner, thread->process_comm);
    key.cgroup = interner_string(interner, thread->cgroup);
    if (!interner->last_thread_id || !thread_equal(&key, &interner->last_thread)) {
        interner->last_thread = key;
        interner->last_thread_id = find_or_add_thread(interner, &key);
    }
    return interner->last_thread_id;
}

static uint32_t *id_slot(GArray *ids, uint32_t source_id)
{
    if (source_id >= ids->len)
        g_array_set_size(ids, source_id + 1);
    return &g_array_index(ids, uint32_t, source_id);
}

static uint32_t intern_module(struct interner *interner, const struct frame_module *module)
{
    uint32_t *id = id_slot(interner->module_ids, module->id);
    if (!*id) {
        struct capture_module definition = {.name = interner_string(interner, module->name)};
        definition.path = interner_string(interner, module->path);
        definition.build_id = interner_string(interner, module->build_id);
        g_array_append_val(interner->modules, definition);
        *id = ++interner->module_count;
    }
    return *id;
}

static uint32_t intern_frame(struct interner *interner, const struct frame *frame)
{
    uint32_t *id = id_slot(interner->frame_ids, frame->id);
    if (*id)
        return *id;
    /* Filled in place, so that its padding is the array's zeros. */
    g_array_set_size(interner->frames, interner->frames->len + 1);
    struct capture_frame *definition =
        &g_array_index(interner->frames, struct capture_frame, interner->frames->len - 1);
    definition->address = frame->address;
    definition->module_address = frame->module_address;
    definition->function = interner_string(interner, frame->function);
    definition->module = intern_module(interner, frame->module);
    definition->file = interner_string(interner, frame->file);
    definition->line = frame->line;
    definition->kind = frame->kind;
    definition->inlined = frame->inlined;
    while (frame->language && interner->languages->len < interner->frames->len)
        g_byte_array_append(interner->languages,
                            &(uint8_t){interner->languages->len + 1 == interner->frames->len ? frame->language : 0}, 1);
    interner->pending_size += sizeof *definition;
    return *id = ++interner->frame_count;
}

static void append_leb128(GByteArray *out, uint32_t number)
{
    do {
        g_byte_array_append(out, &(guint8){(number & 0x7f) | (number > 0x7f ? 0x80 : 0)}, 1);
        number >>= 7;
    } while (number);
}

uint32_t interner_stack(struct interner *interner, const struct stack *stack)
{
    for (; stack && !*id_slot(interner->stack_ids, stack->id); stack = stack->caller)
        g_ptr_array_add(interner->branch, (void *)stack);
    uint32_t known = stack ? *id_slot(interner->stack_ids, stack->id) : 0;
    if (!interner->branch->len)
        return known;
    append_leb128(interner->branches, known);
    append_leb128(interner->branches, interner->branch->len);
    for (size_t i = interner->branch->len; i--;) {
        const struct stack *node = interner->branch->pdata[i];
        append_leb128(interner->branches, intern_frame(interner, node->frame));
        *id_slot(interner->stack_ids, node->id) = ++interner->stack_count;
    }
    g_ptr_array_set_size(interner->branch, 0);
    return interner->stack_count;
}

size_t interner_pending_size(const struct interner *interner)
{
    return interner->pending_size + interner->branches->len;
}

size_t interner_size(const struct interner *interner)
{
    return interner->size;
}

struct capture_definitions interner_pending(const struct interner *interner)
{
    return (struct capture_definitions){
        .strings = (const char *const *)interner->strings->pdata,
        .strings_count = interner->strings->len,
        .raw_strings = interner->raw_strings->data,
        .raw_strings_count = interner->raw_strings->len,
        .modules = (const void *)interner->modules->data,
        .modules_count = interner->modules->len,
        .frames = (const void *)interner->frames->data,
        .frames_count = interner->frames->len,
        .branches = interner->branches->data,
        .branches_count = interner->branches->len,
        .threads = (const void *)interner->threads->data,
        .threads_count = interner->threads->len,
        .languages = interner->languages->data,
        .languages_count = interner->languages->len,
    };
}

void interner_clear_pending(struct interner *interner)
{
    g_ptr_array_set_size(interner->strings, 0);
    g_byte_array_set_size(interner->raw_strings, 0);
    g_byte_array_set_size(interner->branches, 0);
    g_byte_array_set_size(interner->languages, 0);
    g_array_set_size(interner->modules, 0);
    g_array_set_size(interner->frames, 0);
    g_array_set_size(interner->threads, 0);
    interner->pending_size = 0;
}
