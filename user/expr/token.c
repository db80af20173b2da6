#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "expr/syntax.h"

void expr_error_set(const struct expr *expr, size_t position, GError **error, enum status status, const char *format,
                    ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *printable = text_printable(message), *text = text_printable(expr->text);
    g_autoptr(GString) before = g_string_new("");
    text_append_printable(before, expr->text, position);
    int column = 0;
    for (const char *at = before->str; *at; at = g_utf8_next_char(at))
        column += g_unichar_iswide(g_utf8_get_char(at)) ? 2 : !g_unichar_iszerowidth(g_utf8_get_char(at));
    error_set(error, status, "%s\n  %s\n  %*s^", printable, text, column, "");
}

/* Each reader moves `*at` past its token, or gives the reason why it cannot. */

static const char *read_escape(const char **at, GString *bytes)
{
    static const char letters[] = "abefnrtv\\'\"?", meanings[] = "\a\b\033\f\n\r\t\v\\'\"?";
    const char *letter = **at ? strchr(letters, **at) : NULL;
    if (letter) {
        g_string_append_c(bytes, meanings[letter - letters]);
        ++*at;
        return NULL;
    }
    int base = **at == 'x' ? 16 : 8, digits = 0, value = 0;
    *at += base == 16;
    for (; digits < (base == 16 ? 2 : 3) && g_ascii_isxdigit(**at) && g_ascii_xdigit_value(**at) < base; digits++)
        value = value * base + g_ascii_xdigit_value(*(*at)++);
    g_string_append_c(bytes, value);
    return digits && value <= UINT8_MAX ? NULL : "this has an escape that C does not know; write \\\\ for a backslash";
}

static const char *read_quoted(const char **at, struct token *token, struct arena *arena)
{
    g_autoptr(GString) bytes = g_string_new("");
    char quote = *(*at)++;
    while (**at != quote) {
        char next = *(*at)++;
        if (!next)
            return "this quote is never closed";
        const char *problem = next == '\\' ? read_escape(at, bytes) : NULL;
        if (problem)
            return problem;
        if (next != '\\')
            g_string_append_c(bytes, next);
    }
    ++*at;
    if (quote == '"') {
        token->kind = TOKEN_STRING;
        token->text = arena_copy(arena, bytes->str, bytes->len);
        token->length = bytes->len;
        return NULL;
    }
    token->kind = TOKEN_INTEGER;
    token->type = type_integer(sizeof(int), true);
    token->integer = word_extend((uint8_t)bytes->str[0], 8, type_char.is_signed);
    return bytes->len == 1 ? NULL : "single quotes hold one character; put a string in double quotes";
}

/* The first of int, unsigned, long and unsigned long that C allows for the spelling and that holds the value. */
static const struct type *literal_type(uint64_t value, bool is_decimal, bool is_unsigned, bool is_long)
{
    if (!is_long && !is_unsigned && value <= INT32_MAX)
        return type_integer(sizeof(int), true);
    if (!is_long && (is_unsigned || !is_decimal) && value <= UINT32_MAX)
        return type_integer(sizeof(int), false);
    return type_integer(sizeof(long), !is_unsigned && value <= INT64_MAX);
}

static const char *read_number(const char **at, struct token *token)
{
    const char *start = *at;
    bool is_binary = g_ascii_strncasecmp(start, "0b", 2) == 0 && g_ascii_isdigit(start[2]);
    char *end, *real_end;
    token->real = g_ascii_strtod(start, &real_end);
    errno = 0;
    token->integer = g_ascii_strtoull(start + 2 * is_binary, &end, 2 * is_binary);
    if (real_end > end && !g_ascii_isdigit(*end)) {
        token->kind = TOKEN_REAL;
        token->type = &type_double;
        *at = real_end + (g_ascii_tolower(*real_end) == 'f');
    } else {
        if (errno == ERANGE)
            return "this number does not fit in 64 bits";
        size_t suffix = MIN(strspn(end, "uUlL"), 3);
        bool is_unsigned = strcspn(end, "uU") < suffix, is_long = strcspn(end, "lL") < suffix;
        token->kind = TOKEN_INTEGER;
        token->type = literal_type(token->integer, *start != '0', is_unsigned, is_long);
        *at = end + suffix;
    }
    return g_ascii_isalnum(**at) || **at == '_' || **at == '.' ? "this is not a number as C writes them" : NULL;
}

static bool is_in_name(char character)
{
    return g_ascii_isalnum(character) || character == '_' || (uint8_t)character >= 0x80;
}

static size_t name_length(const char *text)
{
    size_t length = text[0] == '$' && is_in_name(text[1]);
    while (is_in_name(text[length]))
        length += g_str_has_prefix(text + length + 1, "::") && is_in_name(text[length + 3]) ? 3 : 1;
    return length;
}

static size_t sign_length(const char *text)
{
    static const char *const pairs[] = {"->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"};
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        if (g_str_has_prefix(text, pairs[i]))
            return 2;
    return strchr("+-*/%&|^~!<>?:.()[],@", *text) != NULL;
}

static const char *read_word(const char **at, struct token *token, struct arena *arena)
{
    token->kind = name_length(*at) ? TOKEN_NAME : TOKEN_SIGN;
    token->length = name_length(*at) ?: sign_length(*at);
    if (!token->length)
        return **at == '=' ? "an expression cannot assign; compare with ==" : "this character has no meaning here";
    token->text = arena_copy(arena, *at, token->length);
    *at += token->length;
    return NULL;
}

bool token_read(struct expr *expr, size_t *position, struct token *token, GError **error)
{
    const char *at = expr->text + *position, *problem = NULL;
    while (g_ascii_isspace(*at))
        at++;
    *token = (struct token){.position = at - expr->text, .text = ""};
    if (*at == '"' || *at == '\'')
        problem = read_quoted(&at, token, &expr->arena);
    else if (g_ascii_isdigit(at[*at == '.']))
        problem = read_number(&at, token);
    else if (*at)
        problem = read_word(&at, token, &expr->arena);
    if (problem)
        return expr_fail(expr, token->position, error, STATUS_INVALID_ARGUMENT, "%s", problem);
    *position = at - expr->text;
    return true;
}
