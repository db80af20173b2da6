/*
 * The traps that files have had, by their marks: see bpf/trap_marks.h. The table is in memory that a forked child
 * shares. That reads it without a lock, which is safe since it checks each entry against the file.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct trap_entry {
    uint64_t mark;
    uint64_t offset;       /* of the trap */
    int32_t edge_distance; /* from the trap to the byte of its run that the mark is of */
    int32_t file;          /* a descriptor of the process that writes the table */
};

struct trap_table *trap_table_create(GError **error);
void trap_table_destroy(struct trap_table *table);

/*
 * Appends to `entries` those for a trap at an offset of an open file. `traps` is the set of all offsets in the file
 * that may have one, this included.
 */
void trap_describe(int fd, uint64_t offset, GHashTable *traps, GArray *entries);

/* Returns the entry's number, or 0 if the table is full. */
uint32_t trap_table_add(struct trap_table *table, const struct trap_entry *entry);
const struct trap_entry *trap_table_get(const struct trap_table *table, uint32_t number);
void trap_table_remove(struct trap_table *table, uint32_t number);
size_t trap_table_size(const struct trap_table *table);

/* For the reader: a private copy, which can be searched. It uses no more of GLib than malloc(). */
struct trap_index {
    struct trap_entry *entries;
    uint32_t count;
    uint32_t *buckets, *chains; /* one more than an index of `entries`; 0 ends a chain */
    uint32_t bucket_mask;
    uint64_t version;
};

/* A zeroed index is an empty one. */
void trap_index_update(struct trap_index *index, const struct trap_table *table);
void trap_index_deinit(struct trap_index *index);

/* The next entry with a mark, or NULL. `after` is NULL at first. */
const struct trap_entry *trap_index_find(const struct trap_index *index, uint64_t mark, const struct trap_entry *after);

/* Whether a byte says something about which code it is of, as those of padding do not. */
bool trap_byte_is_telling(uint8_t byte);
