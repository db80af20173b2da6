#include "base/memo.h"

struct memo {
    GHashTable *newer, *older;
    unsigned size;
};

struct memo *memo_create(unsigned size, GDestroyNotify destroy_value)
{
    struct memo *memo = g_new(struct memo, 1);
    *memo = (struct memo){g_hash_table_new_full(NULL, NULL, NULL, destroy_value),
                          g_hash_table_new_full(NULL, NULL, NULL, destroy_value), size};
    return memo;
}

void memo_destroy(struct memo *memo)
{
    g_hash_table_unref(memo->newer);
    g_hash_table_unref(memo->older);
    g_free(memo);
}

void *memo_get(struct memo *memo, uint64_t key)
{
    void *value = g_hash_table_lookup(memo->newer, GSIZE_TO_POINTER(key));
    if (!value && g_hash_table_steal_extended(memo->older, GSIZE_TO_POINTER(key), NULL, &value))
        memo_put(memo, key, value);
    return value;
}

void memo_put(struct memo *memo, uint64_t key, void *value)
{
    if (g_hash_table_size(memo->newer) >= memo->size) {
        GHashTable *emptied = memo->older;
        g_hash_table_remove_all(emptied);
        memo->older = memo->newer;
        memo->newer = emptied;
    }
    g_hash_table_insert(memo->newer, GSIZE_TO_POINTER(key), value);
}
