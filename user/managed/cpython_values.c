/* Integers, strings and their like, as code that BPF runs and as values. */
#include "managed/cpython_objects.h"
#include "symbols/location_code.h"

enum {
    WORD = sizeof(uint64_t),
    TYPE_NAME = 8, /* these count from the end of an object's header */
    LONG_DIGITS = 8,
    STRING_STATE = 16,
    DIGIT_BITS = 30,
    MAX_DIGITS = 2,
    COUNT_SHIFT = 3, /* from 3.12 on, the sign lies below the count of digits */
    STATE_COMPACT_ASCII = 24,
    SHOWN_CHARACTERS = 128,
    MAX_TYPE_NAME = 64,
};

struct python_values {
    struct foreign_values foreign; /* first, so that a pointer to one is a pointer to the other */
    struct python_heap heap;       /* without its memory */
};

static const struct python_heap *heap_of(const struct foreign_values *self)
{
    return &((const struct python_values *)self)->heap;
}

/* Pushes a field of the object that is `depth` below the top. */
static void emit_field(const struct python_heap *heap, GArray *code, unsigned depth, int offset, unsigned size)
{
    code_emit(code, OP_PICK, depth, 0);
    code_offset(code, heap->layout.recipe.header_size + offset);
    code_emit(code, OP_LOAD, size, 0);
}

static void emit_has_type(const struct python_heap *heap, GArray *code, unsigned depth, uint64_t type)
{
    emit_field(heap, code, depth, -WORD, WORD);
    code_apply(code, OP_EQUAL, type);
}

static void drop_below(GArray *code)
{
    code_op(code, OP_SWAP);
    code_op(code, OP_DROP);
}

/* Pushes the count of digits, which is negative for a negative number. */
static void emit_signed_count(const struct python_heap *heap, GArray *code)
{
    emit_field(heap, code, 0, 0, WORD);
    if (heap->layout.recipe.minor_version < 12)
        return;
    code_apply(code, OP_SHIFT_RIGHT, COUNT_SHIFT);
    code_emit(code, OP_CONSTANT, 0, 1);
    emit_field(heap, code, 2, 0, 1);
    code_apply(code, OP_AND, 3);
    code_op(code, OP_SUBTRACT);
    code_op(code, OP_MULTIPLY);
}

static void emit_integer(const struct foreign_values *self, GArray *code)
{
    const struct python_heap *heap = heap_of(self);
    emit_has_type(heap, code, 0, heap->long_type);
    emit_has_type(heap, code, 1, heap->bool_type);
    code_op(code, OP_OR);
    code_fail_unless(code);
    emit_signed_count(heap, code);
    code_emit(code, OP_PICK, 0, 0);
    code_offset(code, MAX_DIGITS);
    code_apply(code, OP_LESS, 2 * MAX_DIGITS + 1);
    code_fail_unless(code);
    /* With an odd count, the first digit times that is all. With ±2, half of that is the sign of both. */
    code_emit(code, OP_PICK, 0, 0);
    code_emit(code, OP_PICK, 0, 0);
    code_op(code, OP_MULTIPLY);
    code_apply(code, OP_EQUAL, MAX_DIGITS * MAX_DIGITS);
    size_t if_short = code_leap(code, OP_JUMP_IF_ZERO);
    code_apply(code, OP_DIVIDE_SIGNED, MAX_DIGITS);
    emit_field(heap, code, 1, LONG_DIGITS + sizeof(uint32_t), sizeof(uint32_t));
    code_apply(code, OP_SHIFT_LEFT, DIGIT_BITS);
    size_t when_done = code_leap(code, OP_JUMP);
    code_land(code, if_short);
    code_emit(code, OP_CONSTANT, 0, 0);
    code_land(code, when_done);
    emit_field(heap, code, 2, LONG_DIGITS, sizeof(uint32_t));
    code_op(code, OP_ADD);
    code_op(code, OP_MULTIPLY);
    drop_below(code);
}

static void emit_is_text(const struct foreign_values *self, GArray *code)
{
    emit_has_type(heap_of(self), code, 0, heap_of(self)->string_type);
    drop_below(code);
}

/* Any other string is not in UTF-8. */
static void require_ascii(const struct python_heap *heap, GArray *code)
{
    emit_has_type(heap, code, 0, heap->string_type);
    code_fail_unless(code);
    emit_field(heap, code, 0, STRING_STATE, sizeof(uint32_t));
    code_op(code, OP_COMPLEMENT);
    code_apply(code, OP_AND, STATE_COMPACT_ASCII << heap->layout.state_shift);
    code_fail_if(code);
}

static void emit_text_address(const struct foreign_values *self, GArray *code)
{
    require_ascii(heap_of(self), code);
    code_offset(code, heap_of(self)->layout.recipe.ascii_text);
}

static void emit_text_length(const struct foreign_values *self, GArray *code)
{
    require_ascii(heap_of(self), code);
    emit_field(heap_of(self), code, 0, 0, WORD);
    drop_below(code);
}

static void emit_copy(GArray *code, uint64_t offset, unsigned size)
{
    code_emit(code, OP_PICK, 0, 0);
    code_offset(code, offset);
    code_emit(code, OP_COPY, size, 0);
}

static void emit_copies(const struct foreign_values *self, GArray *code)
{
    const struct python_heap *heap = heap_of(self);
    unsigned header = heap->layout.recipe.header_size;
    emit_copy(code, header - WORD, 2 * WORD);
    emit_has_type(heap, code, 0, heap->string_type);
    size_t if_no_string = code_leap(code, OP_JUMP_IF_ZERO);
    code_emit(code, OP_PICK, 0, 0);
    emit_field(heap, code, 1, STRING_STATE, sizeof(uint32_t));
    code_apply(code, OP_SHIFT_RIGHT, heap->layout.state_shift);
    code_apply(code, OP_AND, 7);
    emit_field(heap, code, 2, 0, WORD);
    code_op(code, OP_MULTIPLY);
    code_offset(code, heap->layout.compact_text);
    code_emit(code, OP_COPY_SOME, heap->layout.compact_text + 2 * SHOWN_CHARACTERS, 0);
    size_t when_done = code_leap(code, OP_JUMP);
    code_land(code, if_no_string);
    emit_copy(code, header + LONG_DIGITS, WORD);
    emit_field(heap, code, 0, -WORD, WORD);
    emit_copy(code, header + TYPE_NAME, WORD);
    code_offset(code, header + TYPE_NAME);
    code_emit(code, OP_LOAD, WORD, 0);
    code_emit(code, OP_COPY_STRING, MAX_TYPE_NAME, 0);
    code_land(code, when_done);
}

static bool read_integer(const struct python_heap *heap, const struct memory *memory, uint64_t fields, int64_t *number)
{
    int64_t count = (int64_t)memory_word(memory, fields);
    uint32_t digits[MAX_DIGITS];
    if (heap->layout.recipe.minor_version >= 12)
        count = (count >> COUNT_SHIFT) * (1 - (count & 3));
    if (count < -MAX_DIGITS || count > MAX_DIGITS || !memory_read(memory, fields + LONG_DIGITS, digits, sizeof digits))
        return false;
    *number = (count ? digits[0] : 0) + (ABS(count) == MAX_DIGITS ? (int64_t)digits[1] << DIGIT_BITS : 0);
    *number *= count < 0 ? -1 : 1;
    return true;
}

static void set_text(enum value_kind kind, const char *text, struct arena *arena, struct value *out)
{
    out->kind = kind;
    out->text = arena_strdup(arena, text);
    out->length = strlen(text);
}

/* Any other object goes by the name of its type. */
static void read_object(const struct foreign_values *self, const struct memory *memory, uint64_t object,
                        struct arena *arena, struct value *out)
{
    const struct python_heap *heap = heap_of(self);
    uint64_t fields = object + heap->layout.recipe.header_size, type = memory_word(memory, fields - WORD);
    g_autofree char *text = type == heap->string_type ? python_read_start(&heap->layout, memory, object) : NULL;
    char name[MAX_TYPE_NAME + 1] = "";
    if (text) {
        set_text(VALUE_STRING, text, arena, out);
        out->cut = (uint64_t)g_utf8_strlen(text, -1) < memory_word(memory, fields);
    } else if (object == heap->none) {
        set_text(VALUE_ENUM, "None", arena, out);
    } else if (type == heap->float_type && memory_read(memory, fields, &out->real, sizeof out->real)) {
        out->kind = VALUE_FLOAT;
    } else if ((type == heap->long_type || type == heap->bool_type) &&
               read_integer(heap, memory, fields, &out->integer)) {
        out->kind = type == heap->bool_type ? VALUE_BOOL : VALUE_SIGNED;
    } else if (type && memory->read(memory, memory_word(memory, type + heap->layout.recipe.header_size + TYPE_NAME),
                                    name, MAX_TYPE_NAME)) {
        g_autofree char *shown = g_strdup_printf("<%s>", name);
        set_text(VALUE_ENUM, shown, arena, out);
    }
}

const struct type *python_object_type(const struct python_heap *heap, struct arena *arena)
{
    struct python_values values = {
        {emit_integer, emit_is_text, emit_text_address, emit_text_length, emit_copies, read_object}, *heap};
    values.heap.memory = NULL;
    struct contents contents = {CONTENTS_FOREIGN, true, .foreign = arena_copy(arena, &values, sizeof values)};
    struct type type = {TYPE_STRUCT, "object", WORD, WORD, .contents = arena_copy(arena, &contents, sizeof contents)};
    return arena_copy(arena, &type, sizeof type);
}
