#include "probe/pattern.h"

#include <fnmatch.h>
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

/* Names have stars and square brackets of their own: operator*, operator[], f<char*>, (*T).f, f[abi:x], f[...]. */
static bool is_wildcard(const char *name, const char *at, int depth)
{
    if (*at == '?')
        return true;
    if (*at == '[')
        return !follows_operator(name, at) && at[1] != ']' && !g_str_has_prefix(at, "[abi:") &&
               !g_str_has_prefix(at, "[...") && !g_str_has_prefix(at, "[go.");
    if (*at != '*' || follows_operator(name, at))
        return false;
    if (depth <= 0)
        return true;
    return at[-1] == '(' ? !is_identifier(at[1]) : !is_identifier(at[-1]) && at[-1] != '*' && at[-1] != '>';
}

static char *glob_of(const char *name)
{
    g_autoptr(GString) glob = g_string_new(NULL);
    bool has_wildcard = false;
    int depth = 0;
    for (const char *at = name; *at; at++) {
        if (is_wildcard(name, at, depth))
            has_wildcard = true;
        else if (strchr("*[\\", *at))
            g_string_append_c(glob, '\\');
        g_string_append_c(glob, *at);
        depth += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
    }
    return has_wildcard ? g_strdup(glob->str) : NULL;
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
        if (length > strlen(best) && !strstr(abbreviated, word)) {
            g_free(best);
            best = g_steal_pointer(&word);
        }
        at += length;
        if (!g_str_has_prefix(at, "::"))
            return best;
    }
}

struct pattern *pattern_create(const char *text)
{
    struct pattern *pattern = g_new0(struct pattern, 1);
    const char *parameters = find_parameters(text);
    pattern->name = g_strchomp(parameters ? g_strndup(text, parameters - text) : g_strdup(text));
    pattern->parameters = parameters ? normalize_parameters(parameters) : NULL;
    pattern->glob = glob_of(pattern->name);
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

/* "ns::Box<int>::name[abi:cxx11]" becomes "ns::Box::name". */
static char *without_arguments(const char *name)
{
    GString *out = g_string_new(NULL);
    unsigned depth = 0;
    for (const char *at = name; *at; at++) {
        bool opens = *at == '<' || *at == '[';
        if (!depth && opens && follows_operator(name, at)) {
            g_string_append(out, at);
            break;
        }
        if (opens && (depth || (at > name && at[-1] != ':')))
            depth++;
        else if (depth)
            depth -= *at == '>' || *at == ']';
        else
            g_string_append_c(out, *at);
    }
    return g_string_free(out, false);
}

static bool matches_as_is(const struct pattern *pattern, const char *name)
{
    return strcmp(pattern->name, name) == 0 || (pattern->glob && fnmatch(pattern->glob, name, 0) == 0);
}

bool pattern_matches(const struct pattern *pattern, const char *bare_name)
{
    if (matches_as_is(pattern, bare_name))
        return true;
    if (!strpbrk(bare_name, "<["))
        return false;
    g_autofree char *plain = without_arguments(bare_name);
    return matches_as_is(pattern, plain);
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
