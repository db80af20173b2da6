#include "output/function_match.h"

#include <string.h>

enum {
    MOST_SUGGESTIONS = 5
};

/* Whether this character of `name` parts two names, and is not of C++'s operator|, operator|| or operator|=. */
static bool parts_names(const char *name, const char *at)
{
    size_t word = strlen("operator"), before = at - name;
    if (*at != '|' || (before >= word && g_str_has_prefix(at - word, "operator")))
        return false;
    return !(before > word && g_str_has_prefix(at - word - 1, "operator|") && strchr("(<[|", at[1]));
}

bool function_matches(const char *name, const char *wanted)
{
    size_t length = strlen(wanted);
    for (const char *alias = name; length && *alias; alias++) {
        if ((alias > name && !parts_names(name, alias - 1)) || strncmp(alias, wanted, length) != 0)
            continue;
        const char *end = alias + length;
        /* In Go, a parenthesis after a dot begins a method's receiver. */
        if (!*end || parts_names(name, end) || (*end == '(' && end[-1] != '.'))
            return true;
    }
    return false;
}

void function_not_found(GError **error, const char *wanted, const GPtrArray *names)
{
    g_autoptr(GString) similar = g_string_new(NULL);
    g_autoptr(GHashTable) suggested = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < names->len && g_hash_table_size(suggested) < MOST_SUGGESTIONS; i++) {
        char *name = names->pdata[i];
        if (strcasestr(name, wanted) && g_hash_table_add(suggested, name))
            g_string_append_printf(similar, "%s%s", similar->len ? ", " : "; did you mean ", name);
    }
    error_set(error, STATUS_NOT_FOUND, "no stack of this profile has a function named '%s'%s%s", wanted, similar->str,
              similar->len ? "?" : "; snag report lists them");
}
