/* Methods, their lines, and the scopes that a compiled one has inlined. */
#include <string.h>

#include "base/cached_memory.h"
#include "base/clock.h"
#include "bpf/trail.h"
#include "managed/hotspot_vm.h"

/* Its class must be unloaded, and the memory used again, for a method's address to be another's. */
#define METHOD_TRUST_NS NS_PER_SECOND

enum {
    WORD = sizeof(uint64_t),
    LONGEST_SYMBOL = 1024,
    LARGEST_LINE_TABLE = 64 << 10,
    MAX_PLACES = 1 << 20,
    HAS_LINE_TABLE = 1,
    LONG_LINE_ENTRY = 0xff,
};

/* HotSpot's UNSIGNED5: a byte below the limit ends a number, and each further one counts 64 times as much. */
static uint32_t take_vm_number(const struct hotspot *vm, struct cursor *bytes)
{
    uint32_t number = 0, skipped = vm->layout.skips_zero;
    for (unsigned shift = 0; shift <= 24; shift += 6) {
        uint32_t byte = cursor_u8(bytes);
        number += (byte - skipped) << shift;
        if (byte < 192)
            break;
    }
    return number;
}

static uint32_t take_signed(const struct hotspot *vm, struct cursor *bytes)
{
    uint32_t number = take_vm_number(vm, bytes);
    return number >> 1 ^ -(number & 1);
}

static uint32_t java_method_line(const struct hotspot *vm, const struct java_method *method, int64_t index)
{
    struct cursor table = cursor_over(g_bytes_get_data(method->lines, NULL), g_bytes_get_size(method->lines));
    uint32_t start = 0, line = 0, best_start = 0, best_line = 0, wanted = MAX(index, 0);
    for (unsigned byte; (byte = cursor_u8(&table));) {
        start += byte == LONG_LINE_ENTRY ? take_signed(vm, &table) : byte >> 3;
        line += byte == LONG_LINE_ENTRY ? take_signed(vm, &table) : byte & 7;
        if (start == wanted)
            return line;
        if (start < wanted && start >= best_start) {
            best_start = start;
            best_line = line;
        }
    }
    return best_line;
}

static char *read_symbol(const struct hotspot *vm, uint64_t symbol)
{
    char text[LONGEST_SYMBOL];
    size_t length = MIN(hotspot_get(vm, SYMBOL_LENGTH, symbol), sizeof text);
    bool is_read = length && memory_read(vm->memory, symbol + vm->layout.fields[SYMBOL_BODY].offset, text, length);
    return is_read && !memchr(text, 0, length) ? g_strndup(text, length) : NULL;
}

static char *read_constant(const struct hotspot *vm, uint64_t pool, uint64_t index)
{
    bool is_there = index && index < hotspot_get(vm, POOL_LENGTH, pool);
    return is_there ? read_symbol(vm, memory_word(vm->memory, pool + vm->layout.constant_pool_size + index * WORD) &
                                          ~UINT64_C(1))
                    : NULL;
}

/* As Java spells it, where a hidden class ends in "/0x...". */
static char *qualified_name(char *class, const char *method)
{
    char *suffix = g_strrstr(g_strdelimit(class, "/", '.'), "+0x");
    if (suffix)
        *suffix = '/';
    return g_strconcat(class, ".", method, NULL);
}

static struct java_method *read_method(const struct hotspot *vm, uint64_t const_method)
{
    uint64_t pool = hotspot_get(vm, METHOD_POOL, const_method), class = hotspot_get(vm, POOL_CLASS, pool);
    g_autofree char *name = read_constant(vm, pool, hotspot_get(vm, METHOD_NAME, const_method));
    g_autofree char *class_name = name ? read_symbol(vm, hotspot_get(vm, CLASS_NAME, class)) : NULL;
    if (!class_name)
        return NULL;
    struct java_method *method = g_new(struct java_method, 1);
    *method = (struct java_method){
        .name = qualified_name(class_name, name),
        .file = read_constant(vm, pool, hotspot_get(vm, POOL_FILE, pool) ?: hotspot_get(vm, CLASS_FILE, class)),
        .const_method = const_method,
        .bytecode = const_method + vm->layout.const_method_size,
        .bytecode_size = hotspot_get(vm, METHOD_CODE_SIZE, const_method),
    };
    uint64_t table = method->bytecode + method->bytecode_size,
             end = const_method + hotspot_get(vm, METHOD_WORDS, const_method) * WORD;
    size_t size = (hotspot_get(vm, METHOD_FLAGS, const_method) & HAS_LINE_TABLE) && end > table
                      ? MIN(end - table, LARGEST_LINE_TABLE)
                      : 0;
    uint8_t *lines = g_malloc(size);
    method->lines = g_bytes_new_take(lines, size ? vm->memory->read(vm->memory, table, lines, size) : 0);
    method->identity = trail_mix(trail_mix(vm->salt, const_method), g_str_hash(method->name)) | 1;
    return method;
}

void java_method_destroy(void *pointer)
{
    struct java_method *method = pointer;
    g_free(method->name);
    g_free(method->file);
    g_bytes_unref(method->lines);
    g_free(method);
}

/* What was known stands once the process has gone. */
const struct java_method *hotspot_method_at(struct hotspot *vm, uint64_t address)
{
    struct java_method *known = memo_get(vm->methods, address);
    if (known && vm->now_ns - known->checked_ns < METHOD_TRUST_NS)
        return known;
    uint64_t const_method;
    if (address % WORD ||
        !memory_read(vm->memory, address + vm->layout.fields[METHOD_CONSTANT_PART].offset, &const_method, WORD))
        return known;
    struct java_method *method = read_method(vm, const_method);
    if (!method)
        return NULL;
    method->checked_ns = vm->now_ns;
    memo_put(vm->methods, address, method);
    return method;
}

/* Where the scope at a pc begins: that of the first place at or behind it which has one. 0 if none has. */
static uint64_t find_scope(const struct hotspot *vm, const struct memory *memory, const struct blob *blob, uint64_t pc)
{
    const struct hotspot_layout *layout = &vm->layout;
    size_t low = 0, count = MIN((blob->places_end - blob->places) / layout->pc_desc_size, MAX_PLACES);
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if ((int64_t)hotspot_read(layout, memory, PLACE_PC, blob->places + middle * layout->pc_desc_size) <
            (int64_t)(pc - blob->code))
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < MIN(count, low + HOTSPOT_MAX_SCOPES); i++) {
        uint64_t scope = hotspot_read(layout, memory, PLACE_SCOPE, blob->places + i * layout->pc_desc_size);
        if (scope)
            return scope;
    }
    return 0;
}

static bool add_frame(struct hotspot *vm, uint64_t address, int64_t index, bool knows_index, struct source_frame *frame)
{
    const struct java_method *method = hotspot_method_at(vm, address);
    if (method)
        *frame = (struct source_frame){arena_strdup(&vm->described, method->name),
                                       arena_strdup(&vm->described, method->file),
                                       knows_index ? java_method_line(vm, method, index) : 0};
    return method;
}

/* The outermost must be the blob's own method, or the blob was replaced during the read. */
static size_t describe_scopes(struct hotspot *vm, const struct blob *blob, uint64_t pc, struct source_frame *frames)
{
    auto_cached_memory cached = cached_memory_of(vm->memory);
    uint64_t scope = find_scope(vm, &cached.memory, blob, pc), method = 0;
    size_t count = 0;
    while (scope && count < HOTSPOT_MAX_SCOPES) {
        uint8_t bytes[16];
        struct cursor numbers =
            cursor_over(bytes, cached.memory.read(&cached.memory, blob->scopes + scope, bytes, sizeof bytes));
        scope = take_vm_number(vm, &numbers);
        method = memory_word(&cached.memory, blob->metadata + ((uint64_t)take_vm_number(vm, &numbers) - 1) * WORD);
        if (!add_frame(vm, method, (int64_t)take_vm_number(vm, &numbers) - 1, true, &frames[count++]) || numbers.failed)
            return 0;
    }
    return !scope && method == blob->method ? count : 0;
}

uint64_t hotspot_identity(struct hotspot *vm, const struct unwind_frame *frame)
{
    struct blob blob = hotspot_blob_at(vm, frame->pc - frame->is_return);
    const struct java_method *method =
        blob.kind == BLOB_INTERPRETER && frame->object ? hotspot_method_at(vm, frame->object) : NULL;
    return method ? method->identity : blob.kind == BLOB_INTERPRETER ? 0 : blob.identity;
}

const struct source_frame *hotspot_describe(struct hotspot *vm, const struct unwind_frame *frame, size_t *count,
                                            bool *is_java)
{
    struct blob blob = hotspot_blob_at(vm, frame->pc - frame->is_return);
    arena_reset(&vm->described);
    struct source_frame *frames = arena_new(&vm->described, struct source_frame, HOTSPOT_MAX_SCOPES);
    *is_java = blob.kind != BLOB_STUB && blob.kind != BLOB_SAFEPOINT;
    if (blob.kind == BLOB_INTERPRETER) {
        *count = frame->object && add_frame(vm, frame->object, (int64_t)frame->position, true, frames);
    } else if (blob.kind == BLOB_COMPILED) {
        *count = describe_scopes(vm, &blob, frame->position, frames) ?: add_frame(vm, blob.method, 0, false, frames);
    } else {
        frames->function = arena_strdup(&vm->described, blob.name);
        *count = blob.kind != BLOB_NONE;
    }
    return frames;
}
