#include "output/source_names.h"

#include <stdbool.h>
#include <string.h>

/* `name` is an end of `path`. */
static const char *with_one_more_folder(const char *path, const char *name)
{
    const char *slash = name > path ? memrchr(path, '/', name - 1 - path) : NULL;
    return slash ? slash + 1 : path;
}

const char *source_short_name(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    bool is_folder_entry = g_str_has_prefix(name, "__init__.") || g_str_has_prefix(name, "index.");
    return is_folder_entry ? with_one_more_folder(path, name) : name;
}

static size_t shared_end(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b), shared = 0;
    while (shared < MIN(a_length, b_length) && a[a_length - 1 - shared] == b[b_length - 1 - shared])
        shared++;
    return shared;
}

/* A slash sorts first, so that app.py and x/app.py are not parted by my-app.py. */
static int rank_before(const char *path, size_t end_length)
{
    size_t left = strlen(path) - end_length;
    return !left ? -1 : path[left - 1] == '/' ? 0 : (unsigned char)path[left - 1];
}

static int compare_backwards(const void *a, const void *b)
{
    size_t shared = shared_end(a, b);
    return rank_before(a, shared) - rank_before(b, shared);
}

/* Whether `other` would get the same name, if its own were as long. */
static bool is_also_named(const char *other, const char *name)
{
    if (!other || !g_str_has_suffix(other, name))
        return false;
    size_t before = strlen(other) - strlen(name);
    return !before || other[before - 1] == '/';
}

/* In the order of their ends, the paths that share most with one are its two neighbours. */
void source_names_tell_apart(GHashTable *names_by_path)
{
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(names_by_path), compare_backwards);
    for (const GList *link = paths; link; link = link->next) {
        const char *path = link->data, *name = source_short_name(path);
        const char *before = link->prev ? link->prev->data : NULL, *after = link->next ? link->next->data : NULL;
        while (name > path && (is_also_named(before, name) || is_also_named(after, name)))
            name = with_one_more_folder(path, name);
        g_hash_table_insert(names_by_path, (char *)path, (char *)name);
    }
}
