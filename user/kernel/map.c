#include "kernel/map.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <glib.h>

enum {
    ENTRIES_AT_ONCE = 256
};

bool map_get(int map, const void *key, void *value)
{
    return bpf_map_lookup_elem(map, key, value) == 0;
}

bool map_put(int map, const void *key, const void *value)
{
    return bpf_map_update_elem(map, key, value, BPF_ANY) == 0;
}

bool map_delete(int map, const void *key)
{
    return bpf_map_delete_elem(map, key) == 0;
}

bool map_add(int map, const void *key, const void *value)
{
    return bpf_map_update_elem(map, key, value, BPF_NOEXIST) == 0;
}

bool map_put_all(int map, const void *keys, const void *values, uint32_t count)
{
    return bpf_map_update_batch(map, keys, values, &count, NULL) == 0;
}

unsigned map_cpu_count(void)
{
    return MAX(libbpf_num_possible_cpus(), 1);
}

static bool describe(int map, struct bpf_map_info *info)
{
    uint32_t size = sizeof *info;
    *info = (struct bpf_map_info){0};
    return bpf_obj_get_info_by_fd(map, info, &size) == 0;
}

/* A batch ends at the first key that is absent. */
static void delete_keys(int map, const uint8_t *keys, size_t key_size, uint32_t count)
{
    for (uint32_t done = 0; done < count;) {
        uint32_t deleted = count - done;
        bpf_map_delete_batch(map, keys + done * key_size, &deleted, NULL);
        done += deleted + 1;
    }
}

void map_delete_all(int map, const void *keys, uint32_t count)
{
    struct bpf_map_info info;
    if (describe(map, &info))
        delete_keys(map, keys, info.key_size, count);
}

bool map_write_range(int map, uint32_t first, const void *values, uint32_t count)
{
    g_autofree uint32_t *keys = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = first + i;
    return map_put_all(map, keys, values, count);
}

bool map_read_range(int map, uint32_t first, void *values, uint32_t count)
{
    uint32_t before = first - 1, next;
    g_autofree uint32_t *keys = g_new(uint32_t, count);
    return bpf_map_lookup_batch(map, &before, &next, keys, values, &count, NULL) == 0 || errno == ENOENT;
}

void map_sweep(int map, map_visitor *visit, void *user)
{
    struct bpf_map_info info;
    if (!describe(map, &info))
        return;
    size_t key_size = info.key_size, value_size = info.value_size;
    g_autofree uint8_t *keys = g_malloc(ENTRIES_AT_ONCE * key_size), *values = g_malloc(ENTRIES_AT_ONCE * value_size);
    uint32_t bucket, *from = NULL;
    for (bool has_more = true; has_more; from = &bucket) {
        uint32_t count = ENTRIES_AT_ONCE, doomed = 0;
        has_more = bpf_map_lookup_batch(map, from, &bucket, keys, values, &count, NULL) == 0;
        if (!has_more && errno != ENOENT)
            return;
        for (size_t i = 0; i < count; i++) {
            if (visit(user, keys + i * key_size, values + i * value_size))
                memmove(keys + doomed++ * key_size, keys + i * key_size, key_size);
        }
        delete_keys(map, keys, key_size, doomed);
    }
}
