/* Checking what the compiler has made, and reporting the mistakes that it finds. */
#include "expr/compiler.h"

void compiler_error_set(struct compiler *compiler, const struct node *node, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_clear_error(compiler->error);
    expr_error_set(compiler->expr, node->token.position, compiler->error, STATUS_INVALID_ARGUMENT, "%s", message);
}

bool compiler_refuse_size(struct compiler *compiler)
{
    return compiler_fail(compiler, compiler->expr->root, "the expression is too long or too deep; simplify it");
}

bool compiler_check_saved_slots(struct compiler *compiler, const struct keeping *keeping, const struct node *node)
{
    return keeping->slots < VM_SAVED_SLOTS ||
           compiler_fail(compiler, node, "at most %d values can be kept from the call for its return", VM_SAVED_SLOTS);
}

void compiler_lack(struct compiler *compiler, const struct operand *operand, const char *reason)
{
    const char *usual = operand->location ? "it is in a vector register, or partly optimised away"
                                          : "the compiler has optimised it away";
    if (!compiler->lacks_value)
        expr_error_set(compiler->expr, operand->node->token.position, compiler->error, STATUS_UNAVAILABLE,
                       "this value is unavailable here: %s", reason ?: usual);
    compiler->lacks_value = true;
    code_emit(compiler->code, OP_CONSTANT, 0, 0);
}

void compiler_list_name(GString *list, size_t *count, const char *name)
{
    if (name && ++*count <= MAX_LISTED_NAMES + 1)
        g_string_append_printf(list, "%s%s", list->len ? ", " : "", *count > MAX_LISTED_NAMES ? "..." : name);
}

struct program compiler_cut(struct compiler *compiler, size_t start)
{
    struct program all = code_view(compiler->code);
    size_t length = all.length - start;
    struct program cut = {arena_copy(compiler->arena, length ? all.ops + start : NULL, length * sizeof *all.ops),
                          length};
    g_array_set_size(compiler->code, start);
    return cut;
}

bool compiler_finish(struct compiler *compiler, const GArray *code, struct program *out)
{
    if (!program_fits(code_view(code)))
        return compiler_refuse_size(compiler);
    *out = code_finish(code, compiler->arena);
    return !compiler->lacks_value;
}
