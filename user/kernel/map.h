/* Reading and writing BPF maps, by the descriptors that kernel_map() lends. A failure sets errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool map_get(int map, const void *key, void *value);
bool map_put(int map, const void *key, const void *value);
bool map_delete(int map, const void *key);

/* Fails with EEXIST if the key is there. */
bool map_add(int map, const void *key, const void *value);

bool map_put_all(int map, const void *keys, const void *values, uint32_t count);
void map_delete_all(int map, const void *keys, uint32_t count);

/* How many values a key has in a map for each CPU. */
unsigned map_cpu_count(void);

/* For consecutive entries of an array. `first` is above 0 in a read. */
bool map_write_range(int map, uint32_t first, const void *values, uint32_t count);
bool map_read_range(int map, uint32_t first, void *values, uint32_t count);

/* The key and the value are borrowed for the call. Returns whether the entry is to be deleted. */
typedef bool map_visitor(void *user, const void *key, const void *value);

/* Visits each entry of a hash map that is there throughout. */
void map_sweep(int map, map_visitor *visit, void *user);
