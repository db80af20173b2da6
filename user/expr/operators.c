/* C's operators, with its promotions and widths. Signed overflow wraps. */
#include "expr/compiler.h"
#include "symbols/variable_global.h"

struct operation {
    const char *sign;
    enum vm_opcode if_unsigned, if_signed;
    bool swaps, negates;
};

static const struct operation operations[] = {
    {"+", OP_ADD, OP_ADD, false, false},
    {"-", OP_SUBTRACT, OP_SUBTRACT, false, false},
    {"*", OP_MULTIPLY, OP_MULTIPLY, false, false},
    {"/", OP_DIVIDE, OP_DIVIDE_SIGNED, false, false},
    {"%", OP_REMAINDER, OP_REMAINDER_SIGNED, false, false},
    {"&", OP_AND, OP_AND, false, false},
    {"|", OP_OR, OP_OR, false, false},
    {"^", OP_XOR, OP_XOR, false, false},
    {"<<", OP_SHIFT_LEFT, OP_SHIFT_LEFT, false, false},
    {">>", OP_SHIFT_RIGHT, OP_SHIFT_RIGHT_SIGNED, false, false},
    {"==", OP_EQUAL, OP_EQUAL, false, false},
    {"!=", OP_EQUAL, OP_EQUAL, false, true},
    {"<", OP_LESS, OP_LESS_SIGNED, false, false},
    {">=", OP_LESS, OP_LESS_SIGNED, false, true},
    {">", OP_LESS, OP_LESS_SIGNED, true, false},
    {"<=", OP_LESS, OP_LESS_SIGNED, true, true},
};

static bool yield(const struct type *type, struct operand *out)
{
    *out = (struct operand){OPERAND_VALUE, out->node, .type = type, .code_start = out->code_start};
    return true;
}

static const struct type *type_int(void)
{
    return type_integer(sizeof(int), true);
}

static bool is_pointer(const struct operand *operand)
{
    return operand->type->kind == TYPE_POINTER;
}

static bool is_option(const struct operand *operand)
{
    return type_contents(operand->type) && type_contents(operand->type)->is_option;
}

/* Promotion changes no value, so it needs no code. */
static const struct type *promoted(const struct operand *operand)
{
    unsigned bits = operand->bit_size ?: operand->type->size * 8;
    return bits < 32 ? type_int() : type_integer(bits == 32 ? 4 : 8, operand->type->is_signed);
}

static const struct type *common_type(const struct operand *left, const struct operand *right)
{
    const struct type *a = promoted(left), *b = promoted(right);
    if (a->size != b->size)
        return a->size > b->size ? a : b;
    return a->is_signed ? b : a;
}

static void wrap(struct compiler *compiler, const struct type *type)
{
    code_extend(compiler->code, type->size * 8, type->is_signed);
}

static void emit_truth(GArray *code)
{
    code_op(code, OP_NOT);
    code_op(code, OP_NOT);
}

/* Converts the value on the stack as C does. */
static void compile_conversion(struct compiler *compiler, struct operand *operand, const struct type *type)
{
    if (type->kind == TYPE_BOOL)
        emit_truth(compiler->code);
    else
        wrap(compiler, type);
    yield(type, operand);
}

const struct type *compile_find_type(struct compiler *compiler, const char *name)
{
    const struct expr_scope *scope = compiler->scope;
    return global_find_type(scope->binary, scope->address, name)
               ?: scope->binder ? binder_find_type(scope->binder, name)
                                : NULL;
}

const struct type *compile_type(struct compiler *compiler, const struct node *node)
{
    const struct type *type = node->token.type ?: compile_find_type(compiler, node->token.text);
    if (!type)
        compiler_error_set(compiler, node, "the debug information has no single type named '%s'", node->token.text);
    for (unsigned i = 0; type && i < node->stars; i++)
        type = type_pointer_to(type, compiler->arena);
    return type;
}

bool compile_cast(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct type *type = compile_type(compiler, node);
    if (!type)
        return false;
    if (!type_is_word(type))
        return compiler_fail(compiler, node, "a cast must be to an integer or a pointer");
    if (!compile_value(compiler, node->operands[0], out))
        return false;
    compile_conversion(compiler, out, type);
    return true;
}

static bool refuse_pointer(struct compiler *compiler, const struct node *node)
{
    return compiler_fail(compiler, node, "'%s' does not apply to a pointer in this way; cast it to (long)",
                         node->token.text);
}

bool compile_unary(struct compiler *compiler, const struct node *node, struct operand *out)
{
    char sign = node->token.text[0];
    if (sign == '&')
        return compile_node(compiler, node->operands[0], out) && compile_address(compiler, out) &&
               yield(type_pointer_to(out->type, compiler->arena), out);
    if (!compile_node(compiler, node->operands[0], out))
        return false;
    if (sign == '*' && is_option(out)) {
        compile_variant(compiler, out, 1);
        return true;
    }
    if (!compile_load(compiler, out))
        return false;
    if (sign == '*')
        return compile_dereference(compiler, out);
    if (sign == '!') {
        code_op(compiler->code, OP_NOT);
        return yield(type_int(), out);
    }
    if (is_pointer(out))
        return refuse_pointer(compiler, node);
    if (sign != '+')
        code_op(compiler->code, sign == '-' ? OP_NEGATE : OP_COMPLEMENT);
    compile_conversion(compiler, out, promoted(out));
    return true;
}

static bool compile_logical(struct compiler *compiler, const struct node *node, struct operand *out)
{
    GArray *code = compiler->code;
    bool is_or = token_is(&node->token, "||");
    if (!compile_value(compiler, node->operands[0], out))
        return false;
    if (is_or)
        code_op(code, OP_NOT);
    size_t decided = code_leap(code, OP_JUMP_IF_ZERO);
    if (!compile_value(compiler, node->operands[1], out))
        return false;
    emit_truth(code);
    code_emit(code, OP_JUMP, 1, 0);
    code_land(code, decided);
    code_emit(code, OP_CONSTANT, 0, is_or);
    return yield(type_int(), out);
}

bool compile_conditional(struct compiler *compiler, const struct node *node, struct operand *out)
{
    struct operand other;
    if (!compile_value(compiler, node->operands[0], out))
        return false;
    size_t otherwise = code_leap(compiler->code, OP_JUMP_IF_ZERO);
    if (!compile_value(compiler, node->operands[1], out))
        return false;
    size_t end = code_leap(compiler->code, OP_JUMP);
    code_land(compiler->code, otherwise);
    if (!compile_value(compiler, node->operands[2], &other))
        return false;
    code_land(compiler->code, end);
    compile_conversion(compiler, out,
                       is_pointer(out)      ? out->type
                       : is_pointer(&other) ? other.type
                                            : common_type(out, &other));
    return true;
}

static bool compile_pointer_arithmetic(struct compiler *compiler, const struct node *node, enum vm_opcode opcode,
                                       struct operand *left, const struct operand *right)
{
    GArray *code = compiler->code;
    bool both = is_pointer(left) && is_pointer(right);
    if (opcode == OP_ADD ? both : opcode != OP_SUBTRACT || !is_pointer(left))
        return refuse_pointer(compiler, node);
    const struct type *pointer = is_pointer(left) ? left->type : right->type, *target = type_target(pointer);
    uint64_t size = !target->size && g_str_has_suffix(target->name, "void") ? 1 : target->size;
    if (!size)
        return compiler_fail(compiler, node, "the size of '%s' is not known", target->name);
    if (both) {
        code_op(code, OP_SUBTRACT);
        code_apply(code, OP_DIVIDE_SIGNED, size);
        return yield(type_integer(sizeof(long), true), left);
    }
    if (!is_pointer(left))
        code_op(code, OP_SWAP);
    code_apply(code, OP_MULTIPLY, size);
    code_op(code, opcode);
    return yield(pointer, left);
}

/* Words are kept extended, so only a signed int that becomes an unsigned one changes. */
static void convert_operands(struct compiler *compiler, const struct operand *left, const struct operand *right,
                             const struct type *type)
{
    if (type->is_signed || type->size == sizeof(uint64_t))
        return;
    if (right->type->is_signed)
        wrap(compiler, type);
    if (left->type->is_signed) {
        code_op(compiler->code, OP_SWAP);
        wrap(compiler, type);
        code_op(compiler->code, OP_SWAP);
    }
}

static bool compile_operation(struct compiler *compiler, const struct node *node, const struct operation *operation,
                              struct operand *left, const struct operand *right)
{
    bool compares = operation->if_unsigned >= OP_EQUAL;
    bool shifts = operation->if_unsigned == OP_SHIFT_LEFT || operation->if_unsigned == OP_SHIFT_RIGHT;
    if (!compares && (is_pointer(left) || is_pointer(right)))
        return compile_pointer_arithmetic(compiler, node, operation->if_unsigned, left, right);
    const struct type *type = shifts ? promoted(left) : common_type(left, right);
    if (!shifts)
        convert_operands(compiler, left, right, type);
    if (operation->swaps)
        code_op(compiler->code, OP_SWAP);
    code_op(compiler->code, type->is_signed ? operation->if_signed : operation->if_unsigned);
    if (operation->negates)
        code_op(compiler->code, OP_NOT);
    if (!compares)
        wrap(compiler, type);
    return yield(compares ? type_int() : type, left);
}

/* `left` has been compiled, and may have any form. */
static bool compile_with_right(struct compiler *compiler, const struct node *node, const struct operation *operation,
                               const struct node *other, struct operand *left)
{
    struct operand right;
    if (!compile_load(compiler, left))
        return false;
    compiler->expected = left->type->kind == TYPE_ENUM ? left->type : NULL;
    bool compiled = compile_value(compiler, other, &right);
    compiler->expected = NULL;
    return compiled && compile_operation(compiler, node, operation, left, &right);
}

static bool compile_equal_contents(struct compiler *compiler, const struct node *node,
                                   const struct operation *operation, const struct node *other, struct operand *out)
{
    const struct contents *contents = type_contents(out->type);
    struct operand right;
    if (other->token.kind == TOKEN_STRING) {
        if (!compile_string_match(compiler, out, &other->token))
            return false;
    } else if (contents && contents->kind == CONTENTS_TEXT) {
        if (!compile_text_hash(compiler, out) || !compile_node(compiler, other, &right) ||
            !compile_text_hash(compiler, &right))
            return false;
        code_op(compiler->code, OP_EQUAL);
    } else {
        return compile_with_right(compiler, node, operation, other, out);
    }
    if (operation->negates)
        code_op(compiler->code, OP_NOT);
    return yield(type_int(), out);
}

static bool names_variant(const struct node *node, const struct contents *contents)
{
    for (size_t i = 0; i < contents->variant_count; i++) {
        if (node->kind == NODE_TOKEN && contents->variants[i].name &&
            token_is(&node->token, contents->variants[i].name))
            return true;
    }
    return false;
}

/* An option equals a value if it has one, and that is equal. */
static bool compile_equality(struct compiler *compiler, const struct node *node, const struct operation *operation,
                             struct operand *out)
{
    size_t side = node->operands[0]->token.kind == TOKEN_STRING;
    const struct node *other = node->operands[!side];
    if (!compile_node(compiler, node->operands[side], out))
        return false;
    bool is_for_contents = other->token.kind == TOKEN_STRING || out->type->leads_to_value;
    if (is_for_contents && !compile_unwrap(compiler, out, UNWRAP_POINTERS))
        return false;
    if (!is_option(out) || names_variant(other, type_contents(out->type)))
        return compile_equal_contents(compiler, node, operation, other, out);
    compile_place(compiler, out);
    struct operand test = *out;
    if (!compile_load(compiler, &test))
        return false;
    size_t if_empty = code_leap(compiler->code, OP_JUMP_IF_ZERO);
    out->code_start = compiler->code->len;
    compile_variant(compiler, out, 1);
    if (!compile_equal_contents(compiler, node, operation, other, out))
        return false;
    code_emit(compiler->code, OP_JUMP, 1, 0);
    code_land(compiler->code, if_empty);
    code_emit(compiler->code, OP_CONSTANT, 0, operation->negates);
    return true;
}

bool compile_binary(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if (token_is(&node->token, "&&") || token_is(&node->token, "||"))
        return compile_logical(compiler, node, out);
    if (token_is(&node->token, "~"))
        return compile_glob(compiler, node, out) && yield(type_int(), out);
    if (token_is(&node->token, "@"))
        return compile_array_view(compiler, node, out);
    const struct operation *operation = operations;
    while (!token_is(&node->token, operation->sign))
        operation++;
    if (operation->if_unsigned == OP_EQUAL)
        return compile_equality(compiler, node, operation, out);
    if (!compile_node(compiler, node->operands[0], out))
        return false;
    if (is_option(out))
        compile_variant(compiler, out, 1);
    return compile_with_right(compiler, node, operation, node->operands[1], out);
}

bool compile_member(struct compiler *compiler, const struct node *node, struct operand *out)
{
    return compile_go_global(compiler, node->operands[0], node->token.text, out) ||
           (compile_node(compiler, node->operands[0], out) && compile_member_of(compiler, node, out));
}

bool compile_index(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct node *subscript = node->operands[1];
    struct operand index;
    if (!compile_node(compiler, node->operands[0], out) || !compile_unwrap(compiler, out, UNWRAP_AS_SHOWN))
        return false;
    if (contents_have_extent(type_contents(out->type)))
        return compile_element(compiler, subscript, out);
    /* A fixed element needs no address, so the array may be in registers. */
    if (out->type->kind == TYPE_ARRAY && subscript->token.kind == TOKEN_INTEGER &&
        subscript->token.integer < out->type->count) {
        compile_fixed_element(compiler, out, subscript->token.integer);
        return true;
    }
    if (!compile_load(compiler, out) || !compile_dereference(compiler, out) ||
        !compile_value(compiler, subscript, &index))
        return false;
    if (index.type->kind == TYPE_POINTER)
        return compiler_fail(compiler, subscript, "an index must be an integer");
    if (!out->type->size)
        return compiler_fail(compiler, node, "the size of '%s' is not known", out->type->name);
    code_apply(compiler->code, OP_MULTIPLY, out->type->size);
    code_op(compiler->code, OP_ADD);
    return true;
}
