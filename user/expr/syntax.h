/* The tree of a parsed expression, and the tokens that it is made from. */
#pragma once

#include "expr/expr.h"
#include "symbols/type.h"

enum token_kind {
    TOKEN_END,
    TOKEN_INTEGER,
    TOKEN_REAL,
    TOKEN_STRING,
    TOKEN_NAME,
    TOKEN_SIGN,
};

struct token {
    enum token_kind kind;
    size_t position;
    const char *text; /* a name, a sign, or a string's bytes; never NULL */
    size_t length;
    uint64_t integer;
    double real;
    const struct type *type; /* of a number */
};

enum node_kind {
    NODE_TOKEN, /* a literal or a name */
    NODE_UNARY,
    NODE_BINARY,
    NODE_CONDITIONAL,
    NODE_MEMBER, /* the token is the member's name */
    NODE_INDEX,
    NODE_CAST,   /* to `stars` pointers to the token's type, or else to the program's type that it names */
    NODE_CALL,   /* of the built-in that the token names */
    NODE_SIZEOF, /* of its operand, or without one of a type as in a cast */
};

struct node {
    enum node_kind kind;
    struct token token;
    const struct node *operands[3];
    unsigned stars;
    unsigned height;
    bool needs_return, reads_errno;
};

static inline bool node_awaits_end(const struct node *node, bool has_end)
{
    return node->needs_return || (has_end && node->reads_errno);
}

struct expr {
    const char *text, *label;
    const struct node *root;
    struct arena arena;
};

/* Reads the token at `*position`, and moves past it. */
bool token_read(struct expr *expr, size_t *position, struct token *token, GError **error);

/* Whether it is this name or sign. */
static inline bool token_is(const struct token *token, const char *text)
{
    return token->kind >= TOKEN_NAME && g_str_equal(token->text, text);
}

void expr_error_set(const struct expr *expr, size_t position, GError **error, enum status status, const char *format,
                    ...) G_GNUC_PRINTF(5, 6);
#define expr_fail(...) (expr_error_set(__VA_ARGS__), error_returned())
