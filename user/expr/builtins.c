/* What looks like a call in an expression: str(), bytes(), len() and sizeof; and gdb's operator @. */
#include "expr/compiler.h"

static bool yield_size(struct operand *out)
{
    *out = (struct operand){OPERAND_VALUE, out->node, .type = type_integer(sizeof(long), false)};
    return true;
}

/* A count below 0, as a read() that failed gives, stands for none. */
static bool cut_count(struct compiler *compiler, const struct node *node, struct program *program)
{
    struct operand count;
    if (!compile_value(compiler, node, &count))
        return false;
    if (count.type->kind == TYPE_POINTER)
        return compiler_fail(compiler, node, "a length must be an integer");
    code_emit(compiler->code, OP_PICK, 0, 0);
    code_apply(compiler->code, OP_LESS_SIGNED, 0);
    code_op(compiler->code, OP_NOT);
    code_op(compiler->code, OP_MULTIPLY);
    *program = compiler_cut(compiler, count.code_start);
    return true;
}

static void become_extent(struct compiler *compiler, const struct type *type, struct program address,
                          struct program count, struct operand *out)
{
    struct piece words[] = {{PIECE_COMPUTED, 0, 0, sizeof(uint64_t), .program = address},
                            {PIECE_COMPUTED, 0, sizeof(uint64_t), sizeof(uint64_t), .program = count}};
    compile_become(out, type, location_new(words, G_N_ELEMENTS(words), compiler->arena), 0);
}

/* The first argument is a pointer, or a container, which has a length of its own. */
static bool compile_view(struct compiler *compiler, const struct node *node, enum contents_kind kind,
                         struct operand *out)
{
    struct program address, count = {0};
    if (!compile_node(compiler, node->operands[0], out) || !compile_unwrap(compiler, out, UNWRAP_ALL))
        return false;
    const struct contents *contents = type_contents(out->type);
    if (contents_have_extent(contents)) {
        struct place place = compile_place(compiler, out);
        if (!container_emit_count(contents, place, compiler->code))
            compiler_lack(compiler, out, NULL);
        code_apply(compiler->code, OP_MULTIPLY, type_target(contents->pointer)->size);
        count = compiler_cut(compiler, out->code_start);
        if (!container_emit_address(contents, place, compiler->code))
            compiler_lack(compiler, out, NULL);
    } else if (!compile_load(compiler, out)) {
        return false;
    } else if (!node->operands[1] && kind == CONTENTS_TEXT) {
        out->type = type_pointer_to(&type_char, compiler->arena);
        out->is_untyped = false;
        return true;
    } else if (!node->operands[1]) {
        return compiler_fail(compiler, node, "a pointer has no length; write bytes(pointer, length)");
    }
    address = compiler_cut(compiler, out->code_start);
    if (node->operands[1] && !cut_count(compiler, node->operands[1], &count))
        return false;
    become_extent(compiler, type_of_extent(kind, &type_char, compiler->arena), address, count, out);
    return true;
}

static bool compile_length(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if (node->operands[1])
        return compiler_fail(compiler, node, "len() takes one argument");
    if (!compile_node(compiler, node->operands[0], out) || !compile_unwrap(compiler, out, UNWRAP_ALL))
        return false;
    const struct contents *contents = type_contents(out->type);
    if (contents_have_extent(contents)) {
        if (!container_emit_count(contents, compile_place(compiler, out), compiler->code))
            compiler_lack(compiler, out, NULL);
    } else if (out->form == OPERAND_STRING || (out->type->kind == TYPE_ARRAY && !operand_is_text(out))) {
        compiler_cut(compiler, out->code_start);
        code_emit(compiler->code, OP_CONSTANT, 0, out->form == OPERAND_STRING ? out->text_length : out->type->count);
    } else if (compile_text(compiler, out, VM_TEXT_SIZE)) {
        code_op(compiler->code, OP_TEXT_LENGTH);
    } else {
        return false;
    }
    return yield_size(out);
}

bool compile_call(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if (token_is(&node->token, "len"))
        return compile_length(compiler, node, out);
    return compile_view(compiler, node, token_is(&node->token, "str") ? CONTENTS_TEXT : CONTENTS_BYTES, out);
}

/* The operand is not evaluated, so it need not be available. */
static const struct type *type_of_operand(struct compiler *compiler, const struct node *node)
{
    const struct type *named =
        node->kind == NODE_TOKEN && node->token.kind == TOKEN_NAME && !compile_names_variable(compiler, node)
            ? compile_find_type(compiler, node->token.text)
            : NULL;
    if (named)
        return named;
    g_autoptr(GArray) unused = code_new();
    struct compiler quiet = *compiler;
    struct operand operand;
    quiet.code = unused;
    quiet.lacks_value = true;
    return compile_node(&quiet, node, &operand) ? operand.type : NULL;
}

static const struct type *type_measured(struct compiler *compiler, const struct node *size)
{
    return size->operands[0] ? type_of_operand(compiler, size->operands[0]) : compile_type(compiler, size);
}

const struct type *compile_type_of(struct compiler *compiler, const struct node *node)
{
    return (node->kind == NODE_SIZEOF ? type_measured : type_of_operand)(compiler, node);
}

bool compile_sizeof(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct type *type = type_measured(compiler, node);
    if (!type)
        return false;
    if (!type->size)
        return compiler_fail(compiler, node, "the size of '%s' is not known", type->name);
    code_emit(compiler->code, OP_CONSTANT, 0, type->size);
    out->node = node;
    return yield_size(out);
}

/* In a return's expression, "*p@retval" is what p points to then, so only p itself comes from the call. */
bool compile_array_view(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct node *first = node->operands[0];
    bool is_target = first->kind == NODE_UNARY && token_is(&first->token, "*");
    if (is_target ? !compile_value(compiler, first->operands[0], out) || !compile_dereference(compiler, out)
                  : !compile_node(compiler, first, out) || !compile_address(compiler, out))
        return false;
    if (!out->type->size)
        return compiler_fail(compiler, first, "the size of '%s' is not known; cast the pointer, or use bytes()",
                             out->type->name);
    struct program address = compiler_cut(compiler, out->code_start), count;
    if (!cut_count(compiler, node->operands[1], &count))
        return false;
    enum contents_kind kind = out->type->is_char ? CONTENTS_TEXT : CONTENTS_SEQUENCE;
    become_extent(compiler, type_of_extent(kind, out->type, compiler->arena), address, count, out);
    return true;
}
