#include "output/function_match.h"

#include <string.h>

enum {
    MOST_SUGGESTIONS = 5
};

bool function_matches(const char *name, const char *wanted)
{
    size_t length = strlen(wanted);
    for (const char *alias = name; alias;) {
        /* In Go, a parenthesis after a dot begins a method's receiver. */
        if (length && !strncmp(alias, wanted, length) && strchr(wanted[length - 1] == '.' ? "|" : "|(", alias[length]))
            return true;
        alias = strchr(alias, '|');
        alias = alias ? alias + 1 : NULL;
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
