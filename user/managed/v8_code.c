/* From a pc or a bytecode to functions and their positions in the source. */
#include "base/cursor.h"
#include "managed/v8.h"

enum {
    WORD = sizeof(uint64_t),
    HEADER_ALIGNMENT = 16,
    STREAM_CODE = 8,
    CODE_STREAM = 32,
    CODE_START = 40,
    KIND_MASK = 15,
    KIND_REGEXP = 3,
    ARRAY_LENGTH = 8,
    ARRAY_ITEMS = 16,
    WEAK_TAG = 2,
    MAX_TABLE_BYTES = 4 << 20,
    INLINING_BYTES = 16,
    SCRIPT_OFFSET_BITS = 30,
    INLINING_BITS = 16,
    PREFIX_COUNT = 2, /* the first bytecodes, which widen the next one's operands */
    LOWEST_HEAP_ADDRESS = 1 << 16,
    ADDRESS_BITS = 47,
};

static uint32_t length_of(const struct v8_heap *heap, uint64_t array)
{
    return array & 1 ? v8_small_integer(v8_field(heap, array, ARRAY_LENGTH)) : 0;
}

static uint64_t item_of(const struct v8_heap *heap, uint64_t array, uint64_t index)
{
    return index < length_of(heap, array) ? v8_field(heap, array, ARRAY_ITEMS + index * WORD) : 0;
}

/* The bytes are new, and none if they cannot be read. */
static struct cursor read_bytes(const struct v8_heap *heap, uint64_t array, uint64_t offset, uint8_t **bytes)
{
    size_t size = MIN(length_of(heap, array), MAX_TABLE_BYTES);
    *bytes = g_malloc(size);
    return cursor_over(*bytes, size && memory_read(heap->memory, array - 1 + offset, *bytes, size) ? size : 0);
}

static bool may_be_map(uint64_t word)
{
    return word % WORD == 1 && word > LOWEST_HEAP_ADDRESS && !(word >> ADDRESS_BITS);
}

bool v8_read_code(const struct v8_heap *heap, uint64_t header, struct v8_code *code)
{
    const struct v8_layout *layout = heap->layout;
    uint64_t object = header + 1;
    if (!may_be_map(v8_field(heap, object, 0)) || v8_type(heap, object) != (layout->stream_type ?: layout->code_type))
        return false;
    if (layout->stream_type) {
        object = v8_field(heap, object, STREAM_CODE);
        if (v8_type(heap, object) != layout->code_type || v8_field(heap, object, CODE_STREAM) != header + 1)
            return false;
    }
    unsigned kind = v8_field(heap, object, layout->code_flags) & KIND_MASK;
    *code = (struct v8_code){
        .kind = kind > layout->baseline_kind    ? V8_OPTIMIZED
                : kind == layout->baseline_kind ? V8_BASELINE
                : kind == KIND_REGEXP           ? V8_REGEXP
                                                : V8_STUB,
        .header = header,
        .start = layout->stream_type ? v8_field(heap, object, CODE_START) : header + layout->header_size,
        .deoptimization = v8_field(heap, object, layout->code_deoptimization),
        .positions = v8_field(heap, object, layout->code_positions),
    };
    return true;
}

bool v8_find_code(const struct v8_heap *heap, uint64_t pc, uint64_t reach, struct v8_code *code)
{
    uint64_t word;
    for (uint64_t back = pc % HEADER_ALIGNMENT; back <= reach; back += HEADER_ALIGNMENT) {
        if (!memory_read(heap->memory, pc - back, &word, sizeof word))
            return false;
        if (may_be_map(word) && v8_read_code(heap, pc - back, code))
            return code->start <= pc;
    }
    return false;
}

/* Later versions keep it in a wrapper. */
uint64_t v8_code_function(const struct v8_heap *heap, const struct v8_code *code)
{
    uint64_t shared = code->kind == V8_OPTIMIZED ? item_of(heap, code->deoptimization, heap->layout->shared_index) : 0;
    if (shared && v8_type(heap, shared) != heap->layout->shared_type)
        shared = v8_field(heap, shared, WORD);
    return v8_type(heap, shared) == heap->layout->shared_type ? shared : 0;
}

bool v8_is_code_of(const struct v8_heap *heap, const struct v8_code *code, uint64_t shared)
{
    uint64_t its_code = v8_field(heap, shared, WORD);
    return v8_type(heap, its_code) == heap->layout->code_type &&
           v8_field(heap, its_code, heap->layout->code_positions) == code->positions;
}

static uint64_t take_signed(struct cursor *table)
{
    uint64_t number = cursor_uleb(table);
    return number >> 1 ^ -(number & 1);
}

/* Pairs of how far the next entry's code is, inverted unless it begins a statement, and how far its position. */
static uint64_t position_in_table(const struct v8_heap *heap, uint64_t array, int64_t offset)
{
    g_autofree uint8_t *bytes = NULL;
    struct cursor table = read_bytes(heap, array, ARRAY_ITEMS, &bytes);
    uint64_t position = 0;
    for (int64_t at = -1; table.left;) {
        int32_t distance = (int32_t)take_signed(&table);
        uint64_t next = position + take_signed(&table);
        at += distance < 0 ? ~distance : distance;
        if (table.failed)
            return 0;
        if (at > offset)
            break;
        position = next;
    }
    return position;
}

/* The lowest bit marks one in V8's own source. Both parts are stored one higher. */
static int32_t script_offset_of(uint64_t position)
{
    return position & 1 ? V8_NO_POSITION : (int32_t)(position >> 1 & ((1 << SCRIPT_OFFSET_BITS) - 1)) - 1;
}

static int32_t inlining_of(uint64_t position)
{
    return (int32_t)(position >> (1 + SCRIPT_OFFSET_BITS) & ((1 << INLINING_BITS) - 1)) - 1;
}

size_t v8_code_places(const struct v8_heap *heap, const struct v8_code *code, uint64_t address,
                      struct v8_place places[V8_MAX_INLINED])
{
    uint64_t outermost = v8_code_function(heap, code);
    uint64_t literals = item_of(heap, code->deoptimization, heap->layout->literals_index);
    uint64_t inlinings = item_of(heap, code->deoptimization, heap->layout->inlinings_index);
    uint64_t position = position_in_table(heap, code->positions, (int64_t)(address - code->start));
    for (size_t count = 0; outermost && count < V8_MAX_INLINED;) {
        int32_t inlining = inlining_of(position);
        places[count] = (struct v8_place){outermost, script_offset_of(position)};
        if (inlining < 0)
            return count + 1;
        if ((uint32_t)inlining >= length_of(heap, inlinings) / INLINING_BYTES)
            return 0;
        uint64_t entry = ARRAY_ITEMS + (uint64_t)inlining * INLINING_BYTES;
        int32_t literal = (int32_t)v8_field(heap, inlinings, entry + WORD);
        if (literal >= 0)
            places[count].shared = item_of(heap, literals, literal) & ~(uint64_t)WEAK_TAG;
        position = v8_field(heap, inlinings, entry);
        count++;
    }
    return 0;
}

int32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset)
{
    if (v8_type(heap, bytecode) != heap->layout->bytecode_type || offset < -1 || offset >= length_of(heap, bytecode))
        return V8_NO_POSITION;
    return script_offset_of(
        position_in_table(heap, v8_field(heap, bytecode, heap->layout->bytecode_positions), offset));
}

/* 0 if it is none. */
static size_t size_of_bytecode(const struct v8_bytecode_sizes *table, struct cursor bytecodes)
{
    size_t first = cursor_u8(&bytecodes), row = first < PREFIX_COUNT ? first + 1 : 0;
    size_t bytecode = row ? cursor_u8(&bytecodes) : first;
    return bytecodes.failed || bytecode >= table->count ? 0 : !!row + table->sizes[row * table->count + bytecode];
}

/* Its table has the length of its prologue, and then that of each bytecode's instructions. */
int32_t v8_baseline_position(const struct v8_heap *heap, const struct v8_bytecode_sizes *sizes,
                             const struct v8_code *code, uint64_t address)
{
    uint64_t bytecode = code->deoptimization;
    if (v8_type(heap, bytecode) != heap->layout->bytecode_type)
        bytecode = v8_field(heap, bytecode, WORD);
    g_autofree uint8_t *length_bytes = NULL, *bytecode_bytes = NULL;
    struct cursor lengths = read_bytes(heap, code->positions, ARRAY_ITEMS, &length_bytes);
    struct cursor bytecodes = read_bytes(heap, bytecode, heap->layout->bytecode_start, &bytecode_bytes);
    int64_t offset = -1;
    for (uint64_t end = cursor_uleb(&lengths); end <= address - code->start; end += cursor_uleb(&lengths)) {
        size_t size = size_of_bytecode(sizes, bytecodes);
        offset = bytecodes.at - bytecode_bytes;
        if (!size || !lengths.left || lengths.failed || !cursor_take(&bytecodes, size))
            return V8_NO_POSITION;
    }
    return lengths.failed ? V8_NO_POSITION : v8_bytecode_position(heap, bytecode, offset);
}
