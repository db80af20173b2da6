#include "expr/compiler.h"

static bool compile_token(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct token *token = &node->token;
    if (token->kind == TOKEN_NAME)
        return compile_name(compiler, node, out);
    if (token->kind == TOKEN_REAL)
        return compiler_fail(compiler, node, "floating point cannot be used in an expression");
    if (token->kind == TOKEN_STRING) {
        *out = (struct operand){OPERAND_STRING, node, &type_void, .text = token->text, .text_length = token->length};
    } else {
        *out = (struct operand){OPERAND_VALUE, node, .type = token->type};
        code_emit(compiler->code, OP_CONSTANT, 0, token->integer);
    }
    return true;
}

/* A part of a return's expression that belongs to the call: computed there, and saved unless it is constant. */
static bool compile_saved(struct compiler *compiler, const struct node *node, struct operand *out)
{
    g_autoptr(GArray) part = code_new();
    GArray *exit_code = compiler->code;
    struct keeping *keeping = compiler->keeping;
    compiler->code = part;
    compiler->keeping = NULL;
    bool compiled = compile_node(compiler, node, out) && (out->form >= OPERAND_STRING || compile_load(compiler, out));
    compiler->code = exit_code;
    compiler->keeping = keeping;
    if (!compiled)
        return false;
    out->code_start = exit_code->len;
    struct program_inputs inputs = program_inputs(code_view(part));
    if (!inputs.registers && !inputs.reads_memory && !inputs.reads_thread) {
        code_append(exit_code, code_view(part));
        return true;
    }
    if (!compiler_check_saved_slots(compiler, keeping, node))
        return false;
    size_t try = code_leap(keeping->saves, OP_TRY);
    code_append(keeping->saves, code_view(part));
    code_emit(keeping->saves, OP_SAVE, keeping->slots, 0);
    code_land(keeping->saves, try);
    code_emit(exit_code, OP_SAVED, keeping->slots++, 0);
    return true;
}

/* A variable of the program's may be named errno, as some in Go are. */
static bool belongs_to_call(const struct compiler *compiler, const struct node *node)
{
    return !node->needs_return && (!node->reads_errno || compile_names_variable(compiler, node));
}

bool compile_any_node(struct compiler *compiler, const struct node *node, struct operand *out)
{
    static node_compiler *const compilers[] = {
        [NODE_TOKEN] = compile_token,   [NODE_UNARY] = compile_unary, [NODE_BINARY] = compile_binary,
        [NODE_MEMBER] = compile_member, [NODE_INDEX] = compile_index, [NODE_CONDITIONAL] = compile_conditional,
        [NODE_CAST] = compile_cast,     [NODE_CALL] = compile_call,   [NODE_SIZEOF] = compile_sizeof,
    };
    if (compiler->keeping && belongs_to_call(compiler, node))
        return compile_saved(compiler, node, out);
    size_t start = compiler->code->len;
    if (!compilers[node->kind](compiler, node, out))
        return false;
    out->node = node;
    out->code_start = start;
    /* Looking into a container repeats the code that finds it, so this could otherwise double at each level. */
    bool is_located = out->form == OPERAND_LOCATED && out->location;
    for (size_t i = 0; i <= (is_located ? out->location->count : 0); i++) {
        if ((i ? out->location->pieces[i - 1].program.length : compiler->code->len) > VM_MAX_OPS)
            return compiler_refuse_size(compiler);
    }
    /* A C++ reference stands for what it refers to. */
    return !out->type->is_reference || (compile_load(compiler, out) && compile_dereference(compiler, out));
}

const struct type *expr_type(const struct expr *expr, const struct expr_scope *scope, struct arena *arena,
                             GError **error)
{
    return compile_type_of(&(struct compiler){compile_any_node, expr, scope, arena, error, .is_stopped = true},
                           expr->root);
}

bool expr_compile(const struct expr *expr, const struct expr_scope *scope, struct arena *arena, struct program *out,
                  GError **error)
{
    g_autoptr(GArray) code = code_new();
    struct compiler compiler = {compile_any_node, expr, scope, arena, error, .code = code};
    struct operand operand;
    return compile_value(&compiler, expr->root, &operand) && compiler_finish(&compiler, code, out);
}

static void list_conjuncts(const struct node *node, GPtrArray *conjuncts)
{
    if (node->kind == NODE_BINARY && token_is(&node->token, "&&") && node_awaits_end(node, true)) {
        list_conjuncts(node->operands[0], conjuncts);
        list_conjuncts(node->operands[1], conjuncts);
    } else {
        g_ptr_array_add(conjuncts, (void *)node);
    }
}

/* Emits those of the conjuncts that need the return, or those that do not. Any that is zero ends the program. */
static bool compile_conjuncts(struct compiler *compiler, const GPtrArray *conjuncts, bool at_return, GArray *refusals)
{
    for (size_t i = 0; i < conjuncts->len; i++) {
        const struct node *node = conjuncts->pdata[i];
        struct operand operand;
        if (node_awaits_end(node, true) != at_return)
            continue;
        if (!compile_value(compiler, node, &operand))
            return false;
        size_t leap = code_leap(compiler->code, OP_JUMP_IF_ZERO);
        g_array_append_val(refusals, leap);
    }
    return true;
}

static void emit_verdict(GArray *code, const GArray *refusals)
{
    code_emit(code, OP_CONSTANT, 0, 1);
    if (!refusals->len)
        return;
    code_emit(code, OP_JUMP, 1, 0);
    for (size_t i = 0; i < refusals->len; i++)
        code_land(code, g_array_index(refusals, size_t, i));
    code_emit(code, OP_CONSTANT, 0, 0);
}

bool expr_compile_split(const struct expr *expr, const struct expr_scope *entry, struct keeping *keeping,
                        struct arena *arena, struct program *at_entry, struct program *at_exit, GError **error)
{
    g_autoptr(GArray) entry_code = code_new();
    g_autoptr(GArray) exit_code = code_new();
    g_autoptr(GArray) entry_refusals = g_array_new(false, false, sizeof(size_t));
    g_autoptr(GArray) exit_refusals = g_array_new(false, false, sizeof(size_t));
    g_autoptr(GPtrArray) conjuncts = g_ptr_array_new();
    list_conjuncts(expr->root, conjuncts);
    struct compiler compiler = {compile_any_node, expr, entry, arena, error, .code = entry_code};
    if (!compile_conjuncts(&compiler, conjuncts, false, entry_refusals))
        return false;
    compiler.code = exit_code;
    compiler.keeping = keeping;
    if (!compile_conjuncts(&compiler, conjuncts, true, exit_refusals))
        return false;
    emit_verdict(entry_code, entry_refusals);
    emit_verdict(exit_code, exit_refusals);
    return compiler_finish(&compiler, entry_code, at_entry) && compiler_finish(&compiler, exit_code, at_exit);
}
