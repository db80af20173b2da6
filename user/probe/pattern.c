#include "probe/pattern.h"

#include <string.h>

#include "symbols/names.h"

#define IDENTIFIER "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static bool is_identifier(char c)
{
    return g_ascii_isalnum(c) || c == '_';
}

static bool follows_operator(const char *text, const char *at)
{
    size_t length = strlen("operator");
    return (size_t)(at - text) >= length && strncmp(at - length, "operator", length) == 0;
}

/* The bracket that opens a trailing "(int, char) const". Go's "(*T).f" and a final "operator()" have none. */
static const char *find_parameters(const char *text)
{
    const char *close = strrchr(text, ')');
    if (!close || close[1 + strspn(close + 1, "abcdefghijklmnopqrstuvwxyz &")])
        return NULL;
    unsigned depth = 0;
    for (const char *at = close; at > text; at--) {
        depth += *at == ')';
        if (*at == '(' && --depth == 0)
            return follows_operator(text, at) && at[1] == ')' ? NULL : at;
    }
    return NULL;
}

/* Without spaces, and with "const char *" turned into the demangler's "char const*". */
static char *normalize_parameters(const char *text)
{
    GString *out = g_string_new(NULL);
    int depth = 0, const_depth = -1;
    for (const char *at = text; *at; at++) {
        bool starts_type = out->len && strchr("(,<", out->str[out->len - 1]);
        if (starts_type && const_depth < 0 && g_str_has_prefix(at, "const ")) {
            const_depth = depth;
            at += strlen("const");
            continue;
        }
        if (depth == const_depth && strchr("*&,)>", *at)) {
            g_string_append(out, "const");
            const_depth = -1;
        }
        depth += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
        if (!g_ascii_isspace(*at))
            g_string_append_c(out, *at);
    }
    g_string_replace(out, "(void)", "()", 0);
    return g_string_free(out, false);
}

/* Names have stars and square brackets of their own: operator*, operator[], f<char*>, (*T).f, f[...]. */
static bool is_wildcard(const char *name, const char *at, int depth)
{
    if (*at == '?')
        return true;
    if (*at == '[')
        return !follows_operator(name, at) && at[1] != ']' && !g_str_has_prefix(at, "[...") &&
               !g_str_has_prefix(at, "[go.");
    if (*at != '*' || follows_operator(name, at))
        return false;
    if (depth <= 0)
        return true;
    return at[-1] == '(' ? !is_identifier(at[1]) : !is_identifier(at[-1]) && at[-1] != '*' && at[-1] != '>';
}

static char *glob_of(const char *name, bool *has_wildcard)
{
    GString *glob = g_string_new(NULL);
    int depth = 0;
    for (const char *at = name; *at; at++) {
        bool is_special = is_wildcard(name, at, depth);
        if (!is_special && (*at == '*' || *at == '['))
            g_string_append_printf(glob, "[%c]", *at);
        else
            g_string_append_c(glob, *at);
        *has_wildcard |= is_special;
        depth += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
    }
    return g_string_free(glob, false);
}

/* The longest of the leading identifiers, but for those that mangling abbreviates. */
static char *needle_of(const char *name)
{
    static const char abbreviated[] = "std allocator basic_string basic_istream basic_ostream basic_iostream operator "
                                      "non virtual covariant transaction TLS";
    char *best = g_strdup("");
    for (const char *at = name;; at += strlen("::")) {
        size_t length = strspn(at, IDENTIFIER);
        g_autofree char *word = g_strndup(at, length);
        /* Mangling spells other letters in its own ways. */
        if (length > strlen(best) && !strstr(abbreviated, word) && (unsigned char)at[length] < 0x80) {
            g_free(best);
            best = g_steal_pointer(&word);
        }
        at += length;
        if (!g_str_has_prefix(at, "::"))
            return best;
    }
}

struct pattern *pattern_create(const char *typed)
{
    g_autoptr(GString) untagged = g_string_new(typed);
    name_erase_abi_tags(untagged);
    const char *text = untagged->str;
    struct pattern *pattern = g_new0(struct pattern, 1);
    const char *parameters = find_parameters(text);
    pattern->name = g_strchomp(parameters ? g_strndup(text, parameters - text) : g_strdup(text));
    pattern->parameters = parameters ? normalize_parameters(parameters) : NULL;
    pattern->glob = glob_of(pattern->name, &pattern->has_wildcard);
    pattern->needle = needle_of(pattern->name);
    return pattern;
}

void pattern_destroy(struct pattern *pattern)
{
    g_free(pattern->name);
    g_free(pattern->glob);
    g_free(pattern->parameters);
    g_free(pattern->needle);
    g_free(pattern);
}

bool pattern_matches(const struct pattern *pattern, const char *bare_name)
{
    return strcmp(pattern->name, bare_name) == 0 || name_matches(pattern->glob, bare_name);
}

/* "f(int)" also picks "f(int) const". */
static bool has_parameters(const struct pattern *pattern, const char *full_name)
{
    const char *parameters = find_parameters(full_name);
    g_autofree char *normal = parameters ? normalize_parameters(parameters) : NULL;
    return normal && (g_str_has_prefix(normal, pattern->parameters) || strcmp(pattern->parameters, "(*)") == 0);
}

char *pattern_label(const struct pattern *pattern, const char *linker_name)
{
    if (!strstr(linker_name, pattern->needle))
        return NULL;
    g_autofree char *bare = name_bare(linker_name);
    if (!pattern_matches(pattern, bare))
        return !pattern->parameters && strcmp(pattern->name, linker_name) == 0 ? g_strdup(linker_name) : NULL;
    if (!pattern->parameters)
        return g_steal_pointer(&bare);
    g_autofree char *full = name_with_parameters(linker_name);
    return has_parameters(pattern, full) ? g_steal_pointer(&full) : NULL;
}
