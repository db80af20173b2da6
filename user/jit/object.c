#include "jit/object.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "symbols/names.h"
#include "symbols/symbol_table.h"

static struct jit_object *object_create(enum jit_source source, size_t symbol_room)
{
    struct jit_object *object = g_new0(struct jit_object, 1);
    g_ref_count_init(&object->references);
    object->source = source;
    object->symbols = g_new0(struct jit_symbol, symbol_room);
    return object;
}

/* Takes over the name. */
static void add_symbol(struct jit_object *object, char *name, uint64_t address, uint64_t size, unsigned flags)
{
    object->symbols[object->symbol_count++] = (struct jit_symbol){name, address, size, flags};
    if (!object->name && (flags & JIT_CALLABLE))
        object->name = name;
}

static bool range_is_possible(uint64_t address, uint64_t size)
{
    return size <= JIT_MAX_RANGE_BYTES && address + size >= address;
}

static unsigned flags_of(const struct symbol *symbol)
{
    return (symbol->kind == SYMBOL_DATA ? 0 : JIT_CALLABLE) | (symbol->is_weak ? JIT_WEAK : 0) |
           (symbol->is_common ? JIT_COMMON : 0) | (symbol->is_exported ? 0 : JIT_HIDDEN);
}

static struct binary *open_contents(GBytes *elf, const char *name)
{
    return binary_from_memory(g_bytes_get_data(elf, NULL), g_bytes_get_size(elf), name, NULL);
}

struct jit_object *jit_object_from_elf(enum jit_source source, GBytes *elf)
{
    auto_ptr(binary) binary = open_contents(elf, "[jit]");
    if (!binary)
        return NULL;
    size_t count;
    const struct symbol *symbols = binary_symbols(binary, &count);
    struct jit_object *object = object_create(source, count);
    object->is_whole_elf = object->has_cfi = true;
    object->contents = g_bytes_ref(elf);
    /* Any number of symbols can share one long string, so the copies of their names need a bound of their own. */
    size_t name_bytes = 0;
    for (size_t i = 0; i < count && name_bytes < JIT_MAX_OBJECT_BYTES; i++) {
        if (!range_is_possible(symbols[i].address, symbols[i].size))
            continue;
        g_autofree char *linker_name = g_strndup(symbols[i].name, strnlen(symbols[i].name, JIT_MAX_NAME_BYTES));
        char *name = name_bare(linker_name);
        name_bytes += strlen(name);
        add_symbol(object, name, symbols[i].address, symbols[i].size, flags_of(&symbols[i]));
    }
    if (!object->name)
        object->name = object->symbol_count ? object->symbols[0].name : "unnamed";
    return object;
}

static GBytes *range_as_elf(const struct code_description *code)
{
    size_t size;
    void *elf = snag_range_object(code, &size);
    if (!elf)
        g_error("out of memory");
    return g_bytes_new_with_free_func(elf, size, free, elf);
}

static int compare_lines(const void *left, const void *right, void *unused G_GNUC_UNUSED)
{
    const struct jit_line *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static void copy_lines(struct jit_object *object, const struct jit_line *lines, size_t count)
{
    object->lines = g_memdup2(lines, count * sizeof *lines);
    object->line_count = count;
    for (size_t i = 0; i < count; i++)
        object->lines[i].file = g_ref_string_new_intern(lines[i].file);
    if (count)
        g_qsort_with_data(object->lines, count, sizeof *lines, compare_lines, NULL);
}

struct jit_object *jit_object_from_range(enum jit_source source, const struct code_description *code,
                                         const struct jit_line *lines, size_t line_count)
{
    if (!code->size || !range_is_possible(code->address, code->size))
        return NULL;
    struct jit_object *object = object_create(source, 1);
    add_symbol(object, g_strndup(code->name, strnlen(code->name, JIT_MAX_NAME_BYTES)), code->address, code->size,
               JIT_CALLABLE);
    copy_lines(object, lines, line_count);
    object->has_cfi = code->eh_frame != NULL;
    object->has_code = code->code != NULL;
    if (code->code || code->eh_frame)
        object->contents = range_as_elf(code);
    return object;
}

struct jit_object *jit_object_from_bytecode(enum jit_source source, uint64_t address, GBytes *file)
{
    struct jit_object *object = object_create(source, 1);
    /* A descriptor gives a file no name. */
    add_symbol(object, g_strdup_printf("bytecode-%" PRIx64, address), address, g_bytes_get_size(file), 0);
    object->name = object->symbols[0].name;
    object->is_bytecode = true;
    object->contents = g_bytes_ref(file);
    return object;
}

struct jit_object *jit_object_moved(const struct jit_object *object, uint64_t address)
{
    struct code_description code = {.name = object->name, .address = address, .size = object->symbols[0].size};
    struct jit_object *moved = jit_object_from_range(object->source, &code, object->lines, object->line_count);
    for (size_t i = 0; moved && i < moved->line_count; i++)
        moved->lines[i].address += address - object->symbols[0].address;
    return moved;
}

struct jit_object *jit_object_ref(struct jit_object *object)
{
    g_ref_count_inc(&object->references);
    return object;
}

void jit_object_unref(struct jit_object *object)
{
    if (!g_ref_count_dec(&object->references))
        return;
    for (size_t i = 0; i < object->symbol_count; i++)
        g_free((char *)object->symbols[i].name);
    for (size_t i = 0; i < object->line_count; i++)
        g_ref_string_release((char *)object->lines[i].file);
    g_free(object->symbols);
    g_free(object->lines);
    g_clear_pointer(&object->binary, binary_unref);
    g_clear_pointer(&object->contents, g_bytes_unref);
    g_free(object);
}

void jit_object_learn_code(struct jit_object *object, const struct memory *memory)
{
    enum {
        MAX_LEARNT_BYTES = 64 << 10
    };
    if (object->has_looked_for_code || object->contents || object->symbols[0].size > MAX_LEARNT_BYTES)
        return;
    object->has_looked_for_code = true;
    const struct jit_symbol *only = &object->symbols[0];
    g_autofree void *code = g_malloc(only->size);
    object->has_code = memory_read(memory, only->address, code, only->size);
    if (object->has_code)
        object->contents = range_as_elf(
            &(struct code_description){.name = only->name, .address = only->address, .size = only->size, .code = code});
}

GBytes *jit_object_contents(struct jit_object *object)
{
    if (!object->contents) {
        const struct jit_symbol *only = &object->symbols[0];
        object->contents =
            range_as_elf(&(struct code_description){.name = only->name, .address = only->address, .size = only->size});
    }
    return object->contents;
}

struct binary *jit_object_binary(struct jit_object *object)
{
    if (!object->binary && !object->is_bytecode)
        object->binary = open_contents(jit_object_contents(object), "[jit]");
    return object->binary;
}

/* How many elements of an array in address order start at or before an address. `field` is its offset in each. */
static size_t count_up_to(const void *array, size_t count, size_t stride, size_t field, uint64_t address)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (*(const uint64_t *)((const char *)array + middle * stride + field) <= address)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

const struct jit_symbol *jit_object_function_at(const struct jit_object *object, uint64_t address)
{
    /* Labels, data and aliases can stand between an address and the start of its function. */
    enum {
        MAX_STEPS_BACK = 64
    };
    size_t end = count_up_to(object->symbols, object->symbol_count, sizeof(struct jit_symbol),
                             offsetof(struct jit_symbol, address), address);
    const struct jit_symbol *found = NULL;
    for (size_t i = end; i > 0 && end - i < MAX_STEPS_BACK; i--) {
        const struct jit_symbol *symbol = &object->symbols[i - 1];
        if (found && symbol->address != found->address)
            break;
        if ((symbol->flags & JIT_CALLABLE) && address - symbol->address < symbol->size)
            found = symbol;
    }
    return found;
}

const struct jit_line *jit_object_line_at(const struct jit_object *object, uint64_t address)
{
    size_t end = count_up_to(object->lines, object->line_count, sizeof(struct jit_line),
                             offsetof(struct jit_line, address), address);
    return end ? &object->lines[end - 1] : NULL;
}
