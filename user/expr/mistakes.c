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

bool compiler_finish(struct compiler *compiler, const GArray *code, struct program *out)
{
    if (!program_fits(code_view(code)))
        return compiler_fail(compiler, compiler->expr->root, "the expression is too long or too deep; simplify it");
    *out = code_finish(code, compiler->arena);
    return !compiler->lacks_value;
}
