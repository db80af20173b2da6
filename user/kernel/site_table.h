/* Room in BPF's `sites` and `code` maps, and whose each site is. Sites with equal bytecode share it. */
#pragma once

#include "base/error.h"
#include "bpf/shared.h"
#include "symbols/location_code.h"

/* Borrows the maps. */
struct site_table *site_table_create(int sites_map, int hits_map, int code_map);
void site_table_destroy(struct site_table *table);

/* The first of `count` consecutive indexes, or 0 if there is no room. `owner` is borrowed until they are released. */
uint32_t site_table_reserve(struct site_table *table, uint32_t count, void *owner);

/* They keep their counts, and add no more: their links fire until they have closed, and may have successors by then. */
void site_table_silence(struct site_table *table, uint32_t first, uint32_t count);

/* Blanks the sites: their links fire until they have closed, and a blank site does nothing. */
void site_table_release(struct site_table *table, uint32_t first, uint32_t count);

/* NULL for an index that is not reserved. */
void *site_table_owner(const struct site_table *table, uint32_t index);

bool site_table_write(struct site_table *table, uint32_t first, const struct site_entry *entries, uint32_t count,
                      GError **error);

/* A new array, with what BPF has counted. */
struct site_entry *site_table_read(const struct site_table *table, uint32_t first, uint32_t count);

/* Each range that is stored must be dropped once. An empty program takes no room. */
bool site_table_store_code(struct site_table *table, struct program program, struct code_range *range, GError **error);
void site_table_drop_code(struct site_table *table, struct code_range range);
