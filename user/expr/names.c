/* The names in an expression: variables, the probe's own, and those of the program's modules. */
#include <string.h>

#include "arch/abi.h"
#include "expr/compiler.h"

static bool refuse_name(struct compiler *compiler, const struct node *node)
{
    g_autoptr(GString) names = g_string_new("");
    size_t count = 0;
    for (size_t i = 0; i < compiler->scope->variables.count; i++)
        compiler_list_name(names, &count, compiler->scope->variables.items[i].name);
    return compiler_fail(compiler, node, "nothing is named '%s' here; in scope: %s%spid, tid, comm", node->token.text,
                         names->str, count ? ", " : "");
}

static const struct variable *find_variable(struct variables variables, const char *name)
{
    guint64 index;
    for (size_t i = 0; i < variables.count; i++)
        if (g_strcmp0(variables.items[i].name, name) == 0)
            return &variables.items[i];
    if (g_str_has_prefix(name, "arg") && g_ascii_string_to_unsigned(name + 3, 10, 0, G_MAXINT, &index, NULL))
        for (size_t i = 0; i < variables.count; i++)
            if (!variables.items[i].is_local && index-- == 0)
                return variables.items[i].is_unnumbered ? NULL : &variables.items[i];
    return NULL;
}

static bool locate(const struct variable *variable, struct operand *out)
{
    out->form = OPERAND_LOCATED;
    out->type = variable->type ?: type_integer(sizeof(long), true);
    out->is_untyped = !variable->type || variable->may_be_pointer;
    out->location = variable->location;
    return true;
}

static bool push(struct compiler *compiler, enum vm_opcode opcode, uint64_t value, const struct type *type,
                 struct operand *out)
{
    code_emit(compiler->code, opcode, 0, value);
    out->form = OPERAND_VALUE;
    out->type = type;
    return true;
}

static bool compile_return_name(struct compiler *compiler, const struct node *node, struct operand *out)
{
    if (!compiler->keeping)
        return compiler_fail(compiler, node, "'%s' is known only at a function's return", node->token.text);
    if (token_is(&node->token, "duration"))
        return push(compiler, OP_DURATION, 0, type_integer(sizeof(long), true), out);
    size_t index = g_ascii_strtoull(node->token.text + strlen("retval"), NULL, 10);
    if (!compiler->keeping->results.count)
        return compiler_fail(compiler, node,
                             compiler->keeping->is_span ? "a span has no result" : "the function returns nothing");
    if (index >= compiler->keeping->results.count)
        return compiler_fail(compiler, node, "the function has %zu result%s", compiler->keeping->results.count,
                             compiler->keeping->results.count == 1 ? "" : "s");
    return locate(&compiler->keeping->results.items[index], out);
}

static bool compile_builtin(struct compiler *compiler, const struct token *name, struct operand *out)
{
    const struct type *expected = compiler->expected, *integer = type_integer(sizeof(int), true);
    for (size_t i = 0; expected && i < expected->count; i++) {
        uint64_t value = expected->enumerators[i].value;
        if (token_is(name, expected->enumerators[i].name))
            return push(compiler, OP_CONSTANT, value, value <= INT32_MAX ? integer : expected, out);
    }
    if (token_is(name, "pid") || token_is(name, "tid"))
        return push(compiler, token_is(name, "pid") ? OP_PID : OP_TID, 0, integer, out);
    if (token_is(name, "true") || token_is(name, "false"))
        return push(compiler, OP_CONSTANT, token_is(name, "true"), &type_bool, out);
    if (token_is(name, "NULL") || token_is(name, "nullptr"))
        return push(compiler, OP_CONSTANT, 0, type_pointer_to(&type_void, compiler->arena), out);
    out->form = OPERAND_COMM;
    return token_is(name, "comm");
}

static bool compile_register(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const char *name = node->token.text + 1;
    const struct expr_scope *scope = compiler->scope;
    struct variable variable = {.location = abi_named_register(name, compiler->arena)};
    if (!variable.location)
        return compiler_fail(compiler, node, "there is no general register named '%s'", name);
    size_t size = variable.location->pieces->size;
    variable.type = size < sizeof(uint64_t) ? type_integer(size, true) : NULL;
    return locate(
        variables_moved((struct variables){&variable, 1}, scope->moved_by, scope->stack_change, compiler->arena).items,
        out);
}

static bool compile_errno(struct compiler *compiler, struct operand *out)
{
    GArray *code = compiler->code;
    if (compiler->scope->error.type)
        return locate(&compiler->scope->error, out);
    if (!compiler->scope->binder)
        return compiler_fail(compiler, out->node, "errno belongs to a process, and there is none here");
    binder_need_errno(compiler->scope->binder);
    code_emit(code, OP_BINDING, BINDING_ERRNO_SLOT, 0);
    code_emit(code, OP_PICK, 0, 0);
    code_emit(code, OP_JUMP_IF_ZERO, 1, 0);
    code_emit(code, OP_LOAD, sizeof(uint64_t), 0);
    code_emit(code, OP_BINDING, BINDING_ERRNO_OFFSET, 0);
    code_op(code, OP_ADD);
    code_op(code, OP_THREAD_POINTER);
    code_op(code, OP_ADD);
    out->form = OPERAND_ADDRESS;
    out->type = type_integer(sizeof(int), true);
    return true;
}

/* Names of the probe's own. They came later than the program's, and so hide none of its globals. */
static bool compile_late_builtin(struct compiler *compiler, const struct token *name, struct operand *out)
{
    const char *function = compiler->scope->function;
    if (token_is(name, "nil"))
        return push(compiler, OP_CONSTANT, 0, type_pointer_to(&type_void, compiler->arena), out);
    if (token_is(name, "function") && function) {
        *out =
            (struct operand){OPERAND_STRING, out->node, &type_void, .text = function, .text_length = strlen(function)};
        return true;
    }
    out->form = token_is(name, "caller") ? OPERAND_CALLER : OPERAND_CGROUP;
    return token_is(name, "caller") || token_is(name, "cgroup");
}

static bool compile_global(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct expr_scope *scope = compiler->scope;
    const char *name = node->token.text;
    struct variable global;
    enum global_lookup outcome = global_find_variable(scope->binary, scope->address, name, &global, compiler->arena);
    if (outcome == GLOBAL_MISSING && compile_late_builtin(compiler, &node->token, out))
        return true;
    if (outcome == GLOBAL_MISSING && scope->binder)
        outcome = binder_find_variable(scope->binder, name, &global, compiler->arena);
    if (outcome == GLOBAL_AMBIGUOUS)
        return compiler_fail(compiler, node, "several things are named '%s'; add its namespace, or use a number", name);
    return outcome == GLOBAL_FOUND ? locate(&global, out) : refuse_name(compiler, node);
}

bool compile_go_global(struct compiler *compiler, const struct node *package, const char *name, struct operand *out)
{
    const struct expr_scope *scope = compiler->scope;
    if (!scope->binary || !binary_is_go(scope->binary) || package->kind != NODE_TOKEN ||
        package->token.kind != TOKEN_NAME || package->needs_return || compile_names_variable(compiler, package))
        return false;
    g_autofree char *whole = g_strconcat(package->token.text, ".", name, NULL);
    struct variable global;
    *out = (struct operand){0};
    return global_find_variable(scope->binary, scope->address, whole, &global, compiler->arena) == GLOBAL_FOUND &&
           locate(&global, out);
}

bool compile_names_variable(const struct compiler *compiler, const struct node *node)
{
    return node->kind == NODE_TOKEN && node->token.kind == TOKEN_NAME &&
           find_variable(compiler->scope->variables, node->token.text);
}

bool compile_name(struct compiler *compiler, const struct node *node, struct operand *out)
{
    const struct variable *variable = find_variable(compiler->scope->variables, node->token.text);
    *out = (struct operand){OPERAND_VALUE, node, .type = &type_void};
    if (node->needs_return && !(variable && compiler->is_stopped))
        return compile_return_name(compiler, node, out);
    if (variable)
        return locate(variable, out);
    if (node->reads_errno)
        return compile_errno(compiler, out);
    if (node->token.text[0] == '$')
        return compile_register(compiler, node, out);
    return compile_builtin(compiler, &node->token, out) || compile_global(compiler, node, out);
}
