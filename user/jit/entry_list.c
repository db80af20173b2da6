#include "jit/entry_list.h"

#include "base/cursor.h"

enum {
    GDB_DESCRIPTOR_BYTES = 24,
    LONG_DESCRIPTOR_BYTES = 56,
    MAGIC_BYTES = 8,
    MAX_ENTRY_BYTES = 48,
};

static const struct {
    const char *magic;
    size_t entry_size;
} LAYOUTS[] = {
    [LAYOUT_GDB] = {NULL, 32},
    [LAYOUT_ANDROID1] = {"Android1", 40},
    [LAYOUT_ANDROID2] = {"Android2", 48},
    [LAYOUT_ARK] = {"Pandart1", 40},
};

/* Behind a descriptor of GDB's lie other variables, so the sizes must agree as well as the magic. */
static void read_extension(struct cursor extension, struct list_head *head)
{
    const char *magic = cursor_take(&extension, MAGIC_BYTES);
    cursor_u32(&extension); /* flags */
    uint32_t descriptor_size = cursor_u32(&extension);
    uint32_t entry_size = cursor_u32(&extension);
    uint32_t sequence = cursor_u32(&extension);
    if (extension.failed || descriptor_size < LONG_DESCRIPTOR_BYTES)
        return;
    for (enum list_layout layout = LAYOUT_ANDROID1; layout < G_N_ELEMENTS(LAYOUTS); layout++) {
        if (memcmp(magic, LAYOUTS[layout].magic, MAGIC_BYTES) == 0 && entry_size >= LAYOUTS[layout].entry_size) {
            head->layout = layout;
            head->sequence = sequence;
        }
    }
}

bool list_read_head(const struct memory *memory, uint64_t descriptor, struct list_head *head)
{
    uint8_t bytes[LONG_DESCRIPTOR_BYTES];
    struct cursor fields = cursor_over(bytes, memory->read(memory, descriptor, bytes, sizeof bytes));
    uint32_t version = cursor_u32(&fields);
    cursor_take(&fields, 12); /* the last action, and its entry */
    *head = (struct list_head){.layout = LAYOUT_GDB, .first = cursor_u64(&fields)};
    if (fields.failed || version != 1)
        return false;
    read_extension(fields, head);
    /* One copy does not order its bytes, and the head counts only if it was read after the lock. */
    return head->layout == LAYOUT_GDB || memory_read(memory, descriptor + GDB_DESCRIPTOR_BYTES - sizeof head->first,
                                                     &head->first, sizeof head->first);
}

bool list_read_entry(const struct memory *memory, enum list_layout layout, uint64_t address, struct list_entry *entry)
{
    uint8_t bytes[MAX_ENTRY_BYTES] = {0};
    if (!memory_read(memory, address, bytes, LAYOUTS[layout].entry_size))
        return false;
    struct cursor fields = cursor_over(bytes, sizeof bytes);
    entry->address = address;
    entry->next = cursor_u64(&fields);
    entry->previous = cursor_u64(&fields);
    entry->file = cursor_u64(&fields);
    entry->size = cursor_u64(&fields);
    entry->time_ns = cursor_u64(&fields);
    entry->sequence = cursor_u32(&fields);
    return true;
}

bool list_entry_is_same(const struct list_entry *a, const struct list_entry *b)
{
    return a->address == b->address && a->file == b->file && a->size == b->size && a->time_ns == b->time_ns &&
           a->sequence == b->sequence;
}

enum list_end list_walk(const struct memory *memory, const struct list_head *head, const struct list_entry *stop,
                        GArray *entries)
{
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    enum list_end end = LIST_WHOLE;
    struct list_entry entry = {.next = head->first};
    while (entry.next) {
        uint64_t previous = entry.address;
        if (entries->len >= JIT_MAX_ENTRIES)
            return LIST_TOO_LONG;
        if (!g_hash_table_add(visited, GSIZE_TO_POINTER(entry.next)))
            return LIST_CYCLIC;
        if (!list_read_entry(memory, head->layout, entry.next, &entry))
            return LIST_UNREADABLE;
        if (stop && list_entry_is_same(&entry, stop))
            return LIST_STOPPED;
        if (entry.previous != previous)
            end = LIST_TORN;
        g_array_append_val(entries, entry);
    }
    return end;
}
