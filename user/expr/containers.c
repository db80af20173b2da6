#include "expr/containers.h"

#include "symbols/go_types.h"

enum {
    WORD = sizeof(uint64_t)
};

static bool load(struct place place, uint64_t offset, size_t size, GArray *code)
{
    return location_emit_load(place.location, place.offset + offset, size, code);
}

static bool keep_if(bool is_emitted, GArray *code, size_t start)
{
    if (!is_emitted)
        g_array_set_size(code, start);
    return is_emitted;
}

/* Pushes the word at `long_offset`, or for a short string its address or its count. */
static bool emit_by_form(struct place place, uint64_t long_offset, bool wants_address, GArray *code)
{
    size_t start = code->len;
    bool is_emitted = load(place, 0, 1, code);
    code_apply(code, OP_AND, 1);
    size_t if_short = code_leap(code, OP_JUMP_IF_ZERO);
    is_emitted &= load(place, long_offset, WORD, code);
    size_t end = code_leap(code, OP_JUMP);
    code_land(code, if_short);
    if (wants_address) {
        is_emitted &= location_emit_address(place.location, place.offset + 1, 1, code);
    } else {
        is_emitted &= load(place, 0, 1, code);
        code_apply(code, OP_SHIFT_RIGHT, 1);
    }
    code_land(code, end);
    return keep_if(is_emitted, code, start);
}

bool container_emit_address(const struct contents *contents, struct place place, GArray *code)
{
    if (contents->count_rule == COUNT_STORED_IF_LONG)
        return emit_by_form(place, contents->pointer_offset, true, code);
    if (!load(place, contents->pointer_offset, WORD, code))
        return false;
    code_offset(code, contents->target_offset);
    return true;
}

bool container_emit_count(const struct contents *contents, struct place place, GArray *code)
{
    size_t start = code->len;
    switch (contents->count_rule) {
    case COUNT_FIXED:
        code_emit(code, OP_CONSTANT, 0, contents->count);
        return true;
    case COUNT_STORED_IF_LONG:
        return emit_by_form(place, contents->count, false, code);
    case COUNT_STORED:
        return load(place, contents->count, WORD, code);
    default: {
        bool is_emitted = load(place, contents->count, WORD, code) && load(place, contents->pointer_offset, WORD, code);
        code_op(code, OP_SUBTRACT);
        code_apply(code, OP_DIVIDE, type_target(contents->pointer)->size);
        return keep_if(is_emitted, code, start);
    }
    }
}

/* The tag lies below the sum, to which the one variant that has it adds its distance from the one for all others. */
bool container_emit_variant(const struct contents *contents, struct place place, GArray *code)
{
    size_t otherwise = contents->variant_count;
    for (size_t i = 0; i < contents->variant_count; i++)
        otherwise = contents->variants[i].has_tag ? otherwise : i;
    if (!contents->tag_size) {
        code_emit(code, OP_CONSTANT, 0, 0);
        return true;
    }
    if (!load(place, contents->tag_offset, contents->tag_size, code))
        return false;
    code_emit(code, OP_CONSTANT, 0, otherwise);
    for (size_t i = 0; i < contents->variant_count; i++) {
        if (!contents->variants[i].has_tag)
            continue;
        code_emit(code, OP_PICK, 1, 0);
        code_apply(code, OP_EQUAL, contents->variants[i].tag);
        code_apply(code, OP_MULTIPLY, i - otherwise);
        code_op(code, OP_ADD);
    }
    code_op(code, OP_SWAP);
    code_op(code, OP_DROP);
    return true;
}

const struct location *container_guard_variant(const struct contents *contents, struct place place, size_t index,
                                               struct arena *arena)
{
    g_autoptr(GArray) guard = code_new();
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct piece));
    const struct variant *variant = &contents->variants[index];
    if (variant->has_tag && contents->tag_size) {
        if (!load(place, contents->tag_offset, contents->tag_size, guard))
            return NULL;
        code_apply(guard, OP_XOR, variant->tag);
    } else if (container_emit_variant(contents, place, guard)) {
        code_apply(guard, OP_XOR, index);
    } else {
        return NULL;
    }
    code_fail_if(guard);
    for (size_t i = 0; place.location && i < place.location->count; i++) {
        struct piece piece = place.location->pieces[i];
        g_autoptr(GArray) code = code_new();
        code_append(code, code_view(guard));
        code_append(code, piece.program);
        piece.kind = piece.kind == PIECE_REGISTER ? PIECE_COMPUTED : piece.kind;
        if (piece.kind != PIECE_MEMORY && piece.kind != PIECE_COMPUTED)
            continue;
        piece.program = code_finish(code, arena);
        g_array_append_val(pieces, piece);
    }
    return location_new((struct piece *)(void *)pieces->data, pieces->len, arena);
}

const struct location *container_element(const struct contents *contents, struct place place, struct program index,
                                         struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    uint64_t size = type_target(contents->pointer)->size;
    code_append(code, index);
    code_emit(code, OP_PICK, 0, 0);
    if (!container_emit_count(contents, place, code))
        return NULL;
    code_op(code, OP_LESS);
    code_fail_unless(code);
    code_apply(code, OP_MULTIPLY, size);
    if (!container_emit_address(contents, place, code))
        return NULL;
    code_op(code, OP_ADD);
    return location_of_code(PIECE_MEMORY, code, size, arena);
}

/* One word of the string that the error points to. */
static bool emit_message_word(const struct type *interface, struct place place, struct vm_op bias, uint64_t offset,
                              GArray *code)
{
    const GArray *plain = go_plain_error_types(interface->binary);
    if (!load(place, 0, WORD, code))
        return false;
    code_emit(code, OP_PICK, 0, 0);
    size_t if_nil = code_leap(code, OP_JUMP_IF_ZERO);
    if (type_contents(interface)->has_methods) {
        code_offset(code, GO_TABLE_TYPE_OFFSET);
        code_emit(code, OP_LOAD, WORD, 0);
    }
    code_emit(code, OP_CONSTANT, 0, 0);
    for (size_t i = 0; i < plain->len; i++) {
        code_emit(code, OP_PICK, 1, 0);
        code_emit(code, bias.code, bias.operand, bias.value + g_array_index(plain, uint64_t, i));
        code_op(code, OP_EQUAL);
        code_op(code, OP_OR);
    }
    code_fail_unless(code);
    code_op(code, OP_DROP);
    if (!load(place, WORD, WORD, code))
        return false;
    code_offset(code, offset);
    code_emit(code, OP_LOAD, WORD, 0);
    code_land(code, if_nil);
    return true;
}

const struct location *container_error_message(const struct type *interface, struct place place, struct vm_op bias,
                                               struct arena *arena)
{
    struct piece words[2];
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        g_autoptr(GArray) code = code_new();
        if (!emit_message_word(interface, place, bias, i * WORD, code))
            return NULL;
        words[i] = (struct piece){PIECE_COMPUTED, 0, i * WORD, WORD, .program = code_finish(code, arena)};
    }
    return location_new(words, G_N_ELEMENTS(words), arena);
}
