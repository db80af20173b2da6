#include "output/pair_map.h"

struct entry {
    uint64_t first, second;
    void *value;
};

static guint entry_hash(const void *key)
{
    const struct entry *entry = key;
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t mixed = entry->first * golden_ratio;
    return ((mixed ^ mixed >> 29) + entry->second) * golden_ratio >> 32;
}

static gboolean entry_equal(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return a->first == b->first && a->second == b->second;
}

void **pair_map_slot(struct pair_map *map, uint64_t first, uint64_t second)
{
    if (!map->entries)
        map->entries = g_hash_table_new(entry_hash, entry_equal);
    struct entry key = {.first = first, .second = second};
    struct entry *entry = g_hash_table_lookup(map->entries, &key);
    if (!entry) {
        entry = arena_new(&map->arena, struct entry, 1);
        *entry = key;
        g_hash_table_add(map->entries, entry);
    }
    return &entry->value;
}

void pair_map_clear(struct pair_map *map)
{
    g_clear_pointer(&map->entries, g_hash_table_unref);
    arena_deinit(&map->arena);
    *map = (struct pair_map){0};
}
