/* C's expression grammar, by precedence climbing. */
#include <string.h>

#include "expr/syntax.h"

enum {
    MAX_NESTING = 256
};

struct parser {
    struct expr *expr;
    size_t position;
    struct token token; /* the next one */
    unsigned nesting;
    GError **error;
};

static const struct node *parse_conditional(struct parser *parser);
static const struct node *parse_unary(struct parser *parser);

static bool advance(struct parser *parser)
{
    return token_read(parser->expr, &parser->position, &parser->token, parser->error);
}

static void *refuse(struct parser *parser, const char *problem)
{
    expr_error_set(parser->expr, parser->token.position, parser->error, STATUS_INVALID_ARGUMENT, "%s", problem);
    return NULL;
}

static void *refuse_depth(struct parser *parser)
{
    return refuse(parser, "the expression is nested too deeply; simplify it");
}

static bool expect(struct parser *parser, const char *sign)
{
    if (token_is(&parser->token, sign))
        return advance(parser);
    return expr_fail(parser->expr, parser->token.position, parser->error, STATUS_INVALID_ARGUMENT, "expected '%s'",
                     sign);
}

static const struct node *new_node(struct parser *parser, struct node node)
{
    for (size_t i = 0; i < G_N_ELEMENTS(node.operands) && node.operands[i]; i++) {
        node.height = MAX(node.height, node.operands[i]->height + 1);
        node.needs_return |= node.operands[i]->needs_return;
        node.reads_errno |= node.operands[i]->reads_errno;
    }
    return node.height > MAX_NESTING ? refuse_depth(parser) : arena_copy(&parser->expr->arena, &node, sizeof(node));
}

static const struct type *fixed_width_type(const char *name)
{
    static const struct {
        const char *unsigned_name, *signed_name;
        size_t size;
    } types[] = {
        {"uint8_t", "int8_t", 1},   {"uint16_t", "int16_t", 2}, {"uint32_t", "int32_t", 4},
        {"uint64_t", "int64_t", 8}, {"size_t", "ssize_t", 8},   {"uintptr_t", "intptr_t", 8},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (g_str_equal(name, types[i].unsigned_name) || g_str_equal(name, types[i].signed_name))
            return type_integer(types[i].size, g_str_equal(name, types[i].signed_name));
    return g_str_equal(name, "void")                                 ? &type_void
           : g_str_equal(name, "bool") || g_str_equal(name, "_Bool") ? &type_bool
                                                                     : NULL;
}

static bool is_one_of(const struct token *token, const char *const *words)
{
    return token->kind >= TOKEN_NAME && g_strv_contains(words, token->text);
}

static const char *const type_words[] = {"char",  "short",    "int",   "long",   "signed", "unsigned",
                                         "const", "volatile", "float", "double", NULL};
static const char *const tag_words[] = {"struct", "union", "enum", "class", NULL};

/* A typedef's name is told from a variable's by the stars after it: "(name *)" is no expression. */
static bool starts_type(const struct parser *parser)
{
    const char *rest = parser->expr->text + parser->position;
    size_t gap = strspn(rest, "* \t");
    return parser->token.kind == TOKEN_NAME &&
           (is_one_of(&parser->token, type_words) || is_one_of(&parser->token, tag_words) ||
            fixed_width_type(parser->token.text) || (rest[gap] == ')' && memchr(rest, '*', gap)));
}

static bool parse_type(struct parser *parser, struct node *cast)
{
    size_t size = sizeof(int);
    bool is_unsigned = false, has_sign = false, is_named = false;
    cast->token = parser->token;
    while (parser->token.kind == TOKEN_NAME || token_is(&parser->token, "*")) {
        const struct token *token = &parser->token;
        if (token_is(token, "float") || token_is(token, "double"))
            return refuse(parser, "floating point cannot be used in an expression");
        size = token_is(token, "char") ? 1 : token_is(token, "short") ? 2 : token_is(token, "long") ? 8 : size;
        is_unsigned |= token_is(token, "unsigned");
        has_sign |= is_unsigned || token_is(token, "signed");
        cast->stars += token_is(token, "*");
        if (cast->stars > MAX_NESTING)
            return refuse_depth(parser);
        if (token->kind == TOKEN_NAME && !is_one_of(token, type_words) && !is_one_of(token, tag_words)) {
            if (is_named || has_sign || cast->stars)
                break;
            is_named = true;
            cast->token = *token;
        }
        if (!advance(parser))
            return false;
    }
    cast->token.type = is_named                 ? fixed_width_type(cast->token.text)
                       : size == 1 && !has_sign ? &type_char
                                                : type_integer(size, !is_unsigned);
    return expect(parser, ")");
}

static const struct node *parse_postfix(struct parser *parser, const struct node *node)
{
    while (node && is_one_of(&parser->token, (const char *const[]){".", "->", "[", NULL})) {
        struct node outer = {NODE_INDEX, parser->token, .operands = {node}};
        if (!advance(parser))
            return NULL;
        if (token_is(&outer.token, "[")) {
            if (!(outer.operands[1] = parse_conditional(parser)) || !expect(parser, "]"))
                return NULL;
        } else {
            if (parser->token.kind != TOKEN_NAME)
                return refuse(parser, "expected the name of a member");
            outer.kind = NODE_MEMBER;
            outer.token = parser->token;
            if (!advance(parser))
                return NULL;
        }
        node = new_node(parser, outer);
    }
    return node;
}

/* Go's results after the first are retval1 and on. */
static bool names_result(const struct token *token)
{
    if (token->kind != TOKEN_NAME || !g_str_has_prefix(token->text, "retval"))
        return false;
    const char *number = token->text + strlen("retval");
    return !number[strspn(number, "0123456789")];
}

/* From the opening bracket on. */
static const struct node *parse_call(struct parser *parser, struct node call)
{
    call.kind = NODE_CALL;
    for (size_t i = 0; i < 2 && token_is(&parser->token, i ? "," : "("); i++) {
        if (!advance(parser) || !(call.operands[i] = parse_conditional(parser)))
            return NULL;
    }
    return expect(parser, ")") ? parse_postfix(parser, new_node(parser, call)) : NULL;
}

static const struct node *parse_sizeof(struct parser *parser, struct node node)
{
    struct parser inside = *parser;
    node.kind = NODE_SIZEOF;
    inside.error = NULL;
    if (token_is(&parser->token, "(") && advance(&inside) && starts_type(&inside))
        return advance(parser) && parse_type(parser, &node) ? new_node(parser, node) : NULL;
    node.operands[0] = parse_unary(parser);
    return node.operands[0] ? new_node(parser, node) : NULL;
}

static const struct node *parse_operand(struct parser *parser)
{
    struct node node = {NODE_TOKEN, .token = parser->token};
    bool is_prefix = is_one_of(&node.token, (const char *const[]){"-", "+", "!", "~", "*", "&", NULL});
    bool is_group = token_is(&node.token, "(");
    if (node.token.kind == TOKEN_END || (node.token.kind == TOKEN_SIGN && !is_prefix && !is_group))
        return refuse(parser, "expected a name, a number or a string");
    if (!advance(parser))
        return NULL;
    if (is_group && !starts_type(parser)) {
        const struct node *inner = parse_conditional(parser);
        return inner && expect(parser, ")") ? parse_postfix(parser, inner) : NULL;
    }
    if (is_group || is_prefix) {
        node.kind = is_group ? NODE_CAST : NODE_UNARY;
        if ((is_group && !parse_type(parser, &node)) || !(node.operands[0] = parse_unary(parser)))
            return NULL;
        return new_node(parser, node);
    }
    if (token_is(&node.token, "sizeof"))
        return parse_sizeof(parser, node);
    if (is_one_of(&node.token, (const char *const[]){"str", "bytes", "len", NULL}) && token_is(&parser->token, "("))
        return parse_call(parser, node);
    node.reads_errno = token_is(&node.token, "errno");
    node.needs_return = names_result(&node.token) || token_is(&node.token, "duration");
    return parse_postfix(parser, new_node(parser, node));
}

static const struct node *parse_nested(struct parser *parser, const struct node *(*parse)(struct parser *))
{
    const struct node *node = ++parser->nesting > MAX_NESTING ? refuse_depth(parser) : parse(parser);
    parser->nesting--;
    return node;
}

static const struct node *parse_unary(struct parser *parser)
{
    return parse_nested(parser, parse_operand);
}

/* 0 for what is no binary operator. */
static size_t precedence(const struct token *token)
{
    static const char *const levels[][5] = {
        {"||"},       {"&&"}, {"|"},      {"^"},           {"&"}, {"==", "!=", "~"}, {"<", "<=", ">", ">="},
        {"<<", ">>"}, {"@"},  {"+", "-"}, {"*", "/", "%"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(levels); i++)
        if (is_one_of(token, levels[i]))
            return i + 1;
    return 0;
}

static const struct node *parse_binary(struct parser *parser, size_t lowest)
{
    const struct node *left = parse_unary(parser);
    while (left && precedence(&parser->token) >= lowest) {
        struct node node = {NODE_BINARY, parser->token, .operands = {left}};
        if (!advance(parser) || !(node.operands[1] = parse_binary(parser, precedence(&node.token) + 1)))
            return NULL;
        left = new_node(parser, node);
    }
    return left;
}

static const struct node *parse_conditional(struct parser *parser)
{
    const struct node *test = parse_binary(parser, 1);
    if (!test || !token_is(&parser->token, "?"))
        return test;
    struct node node = {NODE_CONDITIONAL, parser->token, .operands = {test}};
    if (!advance(parser) || !(node.operands[1] = parse_nested(parser, parse_conditional)) || !expect(parser, ":") ||
        !(node.operands[2] = parse_nested(parser, parse_conditional)))
        return NULL;
    return new_node(parser, node);
}

struct expr *expr_parse(const char *text, GError **error)
{
    auto_ptr(expr) expr = g_new0(struct expr, 1);
    expr->label = expr->text = arena_strdup(&expr->arena, text);
    struct parser parser = {.expr = expr, .error = error};
    if (!advance(&parser) || !(expr->root = parse_conditional(&parser)))
        return NULL;
    if (token_is(&parser.token, "("))
        return refuse(&parser, "an expression cannot call a function, but for str(), bytes() and len(); compare a "
                               "string with == \"text\"");
    if (parser.token.kind != TOKEN_END)
        return refuse(&parser, "expected an operator, or the end of the expression");
    return g_steal_pointer(&expr);
}

void expr_destroy(struct expr *expr)
{
    if (expr)
        arena_deinit(&expr->arena);
    g_free(expr);
}

/* Up to the first comma that is in no brackets. A mistake is left for the parser to find. */
static size_t item_length(const char *text)
{
    struct expr scanned = {.text = text};
    struct token token;
    size_t position = 0, length = strlen(text);
    for (int depth = 0; token_read(&scanned, &position, &token, NULL) && token.kind != TOKEN_END;) {
        depth += token_is(&token, "(") - token_is(&token, ")");
        if (depth <= 0 && token_is(&token, ",")) {
            length = token.position;
            break;
        }
    }
    arena_deinit(&scanned.arena);
    return length;
}

struct expr *expr_parse_item(const char **text, GError **error)
{
    const char *start = *text + strspn(*text, " \t\r\n");
    size_t name_length = strspn(start, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_");
    const char *sign = start + name_length + strspn(start + name_length, " \t");
    bool is_named = name_length && sign[0] == '=' && sign[1] != '=';
    const char *rest = is_named ? sign + 1 : start;
    size_t length = item_length(rest);
    g_autofree char *item = g_strstrip(g_strndup(rest, length));
    struct expr *expr = expr_parse(item, error);
    if (expr && is_named)
        expr->label = arena_copy(&expr->arena, start, name_length);
    *text = rest[length] ? rest + length + 1 : NULL;
    return expr;
}

const char *expr_label(const struct expr *expr)
{
    return expr->label;
}

bool expr_awaits_end(const struct expr *expr, bool has_end)
{
    return node_awaits_end(expr->root, has_end);
}

bool expr_is_duration(const struct expr *expr)
{
    return expr->root->kind == NODE_TOKEN && token_is(&expr->root->token, "duration");
}
