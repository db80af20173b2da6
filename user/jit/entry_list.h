/* The linked list behind a JIT descriptor, as it lies in a process: GDB's layout, and Android's and Ark's additions. */
#pragma once

#include <glib.h>

#include "base/memory.h"

enum {
    JIT_MAX_ENTRIES = 1 << 20
};

enum list_layout {
    LAYOUT_GDB,
    LAYOUT_ANDROID1, /* adds a sequence lock to the list, and a time to each entry */
    LAYOUT_ANDROID2, /* adds a sequence lock to each entry */
    LAYOUT_ARK,      /* as Android1 */
};

struct list_head {
    enum list_layout layout;
    uint64_t first;
    uint32_t sequence; /* odd during a change */
};

/* What a layout lacks is zero. */
struct list_entry {
    uint64_t address;
    uint64_t next, previous;
    uint64_t file, size;
    uint64_t time_ns;
    uint32_t sequence; /* odd once the entry is dead */
};

enum list_end {
    LIST_WHOLE,
    LIST_STOPPED, /* at the entry that the caller knew */
    LIST_TORN,    /* whole, but the backward links disagree */
    LIST_CYCLIC,
    LIST_UNREADABLE,
    LIST_TOO_LONG,
};

/* False if it cannot be read, or has a version other than 1. */
bool list_read_head(const struct memory *memory, uint64_t descriptor, struct list_head *head);
bool list_read_entry(const struct memory *memory, enum list_layout layout, uint64_t address, struct list_entry *entry);

/* Whether two readings are of one registration. The links may differ. */
bool list_entry_is_same(const struct list_entry *a, const struct list_entry *b);

/* Appends each struct list_entry, newest first, up to but without `stop`, which may be NULL. */
enum list_end list_walk(const struct memory *memory, const struct list_head *head, const struct list_entry *stop,
                        GArray *entries);
