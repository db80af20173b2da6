/* The parts of an expression that work on text: comparisons, globs and hashes. */
#include <fnmatch.h>
#include <string.h>

#include "expr/compiler.h"

enum {
    COMM_SIZE = 16
};

static bool is_char_array(const struct type *type)
{
    return type->kind == TYPE_ARRAY && type->target->size == 1;
}

bool operand_is_text(const struct operand *operand)
{
    const struct type *type = operand->type;
    const struct contents *contents = type_contents(type);
    if (contents)
        return contents->kind == CONTENTS_TEXT || contents->kind == CONTENTS_INTERFACE;
    return operand->form == OPERAND_STRING || operand->form == OPERAND_COMM ||
           (type->kind == TYPE_POINTER && type_target(type)->is_char) || (is_char_array(type) && type->target->is_char);
}

/* At the end of a call the program counter may be anywhere, so the one at the call is saved. */
static struct vm_op op_of_bias(struct compiler *compiler)
{
    struct vm_op op = {OP_REGISTER, REGISTER_PC, -compiler->scope->address};
    struct keeping *keeping = compiler->keeping;
    if (!keeping)
        return op;
    if (keeping->slots == VM_SAVED_SLOTS)
        return (struct vm_op){.code = OP_FAIL};
    g_array_append_val(keeping->saves, op);
    code_emit(keeping->saves, OP_SAVE, keeping->slots, 0);
    return (struct vm_op){.code = OP_SAVED, .operand = keeping->slots++};
}

static const struct location *text_of_foreign(const struct foreign_values *foreign, struct place place,
                                              struct arena *arena)
{
    struct piece pieces[2];
    for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
        g_autoptr(GArray) code = code_new();
        if (!location_emit_load(place.location, place.offset, sizeof(uint64_t), code))
            return NULL;
        (i ? foreign->emit_text_length : foreign->emit_text_address)(foreign, code);
        pieces[i] = (struct piece){PIECE_COMPUTED, 0, i * sizeof(uint64_t), sizeof(uint64_t),
                                   .program = code_finish(code, arena)};
    }
    return location_new(pieces, G_N_ELEMENTS(pieces), arena);
}

/* Makes it a value that has a count of bytes, if it can be one. */
static bool has_counted_bytes(struct compiler *compiler, struct operand *operand)
{
    const struct contents *contents = type_contents(operand->type);
    if (contents && contents->kind == CONTENTS_INTERFACE) {
        struct place place = compile_place(compiler, operand);
        compile_become(operand, type_of_extent(CONTENTS_TEXT, &type_char, compiler->arena),
                       container_error_message(operand->type, place, op_of_bias(compiler), compiler->arena), 0);
        return true;
    }
    if (contents && contents->kind == CONTENTS_FOREIGN) {
        compile_become(operand, type_of_extent(CONTENTS_TEXT, &type_char, compiler->arena),
                       text_of_foreign(contents->foreign, compile_place(compiler, operand), compiler->arena), 0);
        return true;
    }
    return contents_have_extent(contents) && type_target(contents->pointer)->size == 1;
}

static void push_extent(struct compiler *compiler, struct operand *operand)
{
    const struct contents *contents = type_contents(operand->type);
    struct place place = compile_place(compiler, operand);
    if (!container_emit_address(contents, place, compiler->code))
        compiler_lack(compiler, operand, NULL);
    if (!container_emit_count(contents, place, compiler->code))
        compiler_lack(compiler, operand, NULL);
}

static bool push_c_string(struct compiler *compiler, struct operand *operand)
{
    const struct type *type = operand->type;
    if (!compile_load(compiler, operand))
        return false;
    return operand->is_untyped || (operand->type->kind == TYPE_POINTER && type_target(operand->type)->size <= 1) ||
           compiler_fail(compiler, operand->node, "'%s' is not a string; cast it to (char *) if it holds one",
                         type->name);
}

/* A full array has no NUL. One of a single element is the old way to say "open". */
static uint64_t room_of(const struct type *type)
{
    return is_char_array(type) && type->count > 1 ? type->count : UINT64_MAX;
}

bool compile_text(struct compiler *compiler, struct operand *operand, size_t limit)
{
    if (operand->form == OPERAND_COMM) {
        code_op(compiler->code, OP_COMM_TEXT);
        return true;
    }
    if (!compile_unwrap(compiler, operand, UNWRAP_ALL))
        return false;
    if (has_counted_bytes(compiler, operand)) {
        push_extent(compiler, operand);
        code_emit(compiler->code, OP_TEXT, TEXT_HAS_LENGTH, limit);
        return true;
    }
    uint64_t room = room_of(operand->type);
    if (!push_c_string(compiler, operand))
        return false;
    code_emit(compiler->code, OP_CONSTANT, 0, room);
    code_emit(compiler->code, OP_TEXT, TEXT_ENDS_AT_NUL, limit);
    return true;
}

bool compile_text_hash(struct compiler *compiler, struct operand *operand)
{
    if (!compile_text(compiler, operand, VM_KEY_TEXT_SIZE))
        return false;
    /* That fails for a text that was cut, whose hash says too little. */
    code_op(compiler->code, OP_TEXT_LENGTH);
    code_op(compiler->code, OP_DROP);
    code_op(compiler->code, OP_TEXT_HASH);
    return true;
}

static uint64_t word_of(const char *bytes, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* With a verdict so far on the stack, compares bytes while that stays true. An address lies below it. */
static void match_bytes(struct compiler *compiler, const struct operand *operand, const char *bytes, size_t size)
{
    GArray *code = compiler->code;
    g_autoptr(GArray) mismatches = g_array_new(false, false, sizeof(size_t));
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, sizeof(uint64_t));
        size_t leap = code_leap(code, OP_JUMP_IF_ZERO);
        g_array_append_val(mismatches, leap);
        if (operand->form == OPERAND_ADDRESS) {
            code_emit(code, OP_PICK, 0, 0);
            code_offset(code, done);
            code_emit(code, OP_MATCH, part, word_of(bytes + done, part));
            continue;
        }
        if (operand->form == OPERAND_COMM) {
            code_emit(code, OP_COMM, done / sizeof(uint64_t), 0);
            code_extend(code, part * 8, false);
        } else {
            compile_bytes(compiler, operand, done, part);
        }
        code_apply(code, OP_EQUAL, word_of(bytes + done, part));
    }
    if (mismatches->len) {
        code_emit(code, OP_JUMP, 1, 0);
        for (size_t i = 0; i < mismatches->len; i++)
            code_land(code, g_array_index(mismatches, size_t, i));
        code_emit(code, OP_CONSTANT, 0, 0);
    }
    compile_drop_address(compiler, operand);
}

bool compile_string_match(struct compiler *compiler, struct operand *operand, const struct token *literal)
{
    if (operand->form == OPERAND_STRING) {
        bool is_equal =
            operand->text_length == literal->length && !memcmp(operand->text, literal->text, literal->length);
        code_emit(compiler->code, OP_CONSTANT, 0, is_equal);
        return true;
    }
    if (!compile_unwrap(compiler, operand, UNWRAP_ALL))
        return false;
    if (has_counted_bytes(compiler, operand)) {
        push_extent(compiler, operand);
        code_apply(compiler->code, OP_EQUAL, literal->length);
        operand->form = OPERAND_ADDRESS;
        match_bytes(compiler, operand, literal->text, literal->length);
        return true;
    }
    uint64_t room = room_of(operand->type);
    if (operand->form == OPERAND_COMM && literal->length >= COMM_SIZE)
        return compiler_fail(compiler, operand->node, "the kernel keeps only the first %d bytes of a thread's name",
                             COMM_SIZE - 1);
    if (operand->form != OPERAND_COMM && room == UINT64_MAX) {
        if (!push_c_string(compiler, operand))
            return false;
        operand->form = OPERAND_ADDRESS;
    }
    code_emit(compiler->code, OP_CONSTANT, 0, literal->length <= room);
    match_bytes(compiler, operand, literal->text, MIN(literal->length + 1, room));
    return true;
}

/* The ranges that an op does not use hold no byte. */
static void emit_ranges(GArray *code, const uint8_t (*ranges)[2], size_t count, bool is_negated)
{
    uint64_t packed = 0;
    for (size_t i = 0; i < VM_GLOB_RANGES; i++)
        packed |= (uint64_t)(i < count ? ranges[i][0] | ranges[i][1] << 8 : 1) << 16 * i;
    code_emit(code, OP_GLOB_BYTE, is_negated, packed);
    if (is_negated)
        code_op(code, OP_GLOB_REST);
}

/* From behind the opening bracket to the closing one. NULL if it is not closed, or is more than an op can hold. */
static const char *emit_class(const char *at, GArray *code)
{
    uint8_t ranges[VM_GLOB_RANGES][2];
    bool is_negated = *at == '!' || *at == '^';
    size_t count = 0;
    for (at += is_negated; !count || *at != ']'; at++, count++) {
        bool is_range = at[0] && at[1] == '-' && at[2] && at[2] != ']';
        if (!*at || count == VM_GLOB_RANGES || (at[0] | at[2 * is_range]) & 0x80 || g_str_has_prefix(at, "[:"))
            return NULL;
        ranges[count][0] = *at;
        at += 2 * is_range;
        ranges[count][1] = *at;
    }
    emit_ranges(code, ranges, count, is_negated);
    return at;
}

bool compile_glob(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct token *pattern = &node->operands[1]->token;
    GArray *code = compiler->code;
    if (pattern->kind != TOKEN_STRING)
        return compiler_fail(compiler, node->operands[1], "a glob must be a string in double quotes");
    if (!compile_node(compiler, node->operands[0], out))
        return false;
    if (out->form == OPERAND_STRING) {
        code_emit(code, OP_CONSTANT, 0, fnmatch(pattern->text, out->text, 0) == 0);
        return true;
    }
    if (!compile_text(compiler, out, VM_TEXT_SIZE))
        return false;
    size_t glob = code_leap(code, OP_GLOB);
    const char *at = pattern->text, *end = at + pattern->length;
    for (; at && at < end; at = at ? at + 1 : NULL) {
        if (*at == '*' && at + 1 == end)
            break;
        if (*at == '*') {
            code_op(code, OP_GLOB_STAR);
        } else if (*at == '?') {
            emit_ranges(code, NULL, 0, true);
        } else if (*at == '[') {
            at = emit_class(at + 1, code);
        } else {
            at += *at == '\\' && at + 1 < end;
            emit_ranges(code, &(const uint8_t[2]){*at, *at}, 1, false);
        }
    }
    if (!at)
        return compiler_fail(compiler, node->operands[1],
                             "a [class] must be closed, and hold at most %d ASCII characters or ranges",
                             VM_GLOB_RANGES);
    /* A last star takes whatever is left, also beyond a cut. */
    if (at == end)
        code_op(code, OP_GLOB_END);
    code_land(code, glob);
    return true;
}
