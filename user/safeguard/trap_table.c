#include "safeguard/trap_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include "arch/machine.h"
#include "bpf/shared.h"
#include "bpf/trap_marks.h"

enum {
    /* An edge that is mostly padding is found everywhere. */
    MIN_TELLING_BYTES = 6,
    /* A trap in a longer run is known by the run's other edge. */
    REACH = 96,
};

struct shared_part {
    uint64_t version;
    uint32_t end;                              /* no entry from here on has been used */
    struct trap_entry entries[MAX_TRAP_MARKS]; /* a free one has mark 0 */
};

struct trap_table {
    struct shared_part *shared;
    GArray *free_numbers;
};

struct trap_table *trap_table_create(GError **error)
{
    struct shared_part *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (shared == MAP_FAILED) {
        error_set_errno(error, "cannot map the table of traps");
        return NULL;
    }
    struct trap_table *table = g_new(struct trap_table, 1);
    *table = (struct trap_table){shared, g_array_new(false, false, sizeof(uint32_t))};
    shared->end = 1;
    return table;
}

void trap_table_destroy(struct trap_table *table)
{
    munmap(table->shared, sizeof *table->shared);
    g_array_unref(table->free_numbers);
    g_free(table);
}

bool trap_byte_is_telling(uint8_t byte)
{
    return !machine_may_be_padding(byte);
}

/* The code around a trap, which is at REACH. */
struct view {
    uint8_t bytes[2 * REACH + 1];
    int first, last; /* those that the file has */
};

/* Returns how telling the edge is, or -1 if it is out of view. */
static int describe_edge(const struct view *view, enum trap_edge edge, struct trap_entry *entry)
{
    int step = edge == TRAP_RUN_BEGINS ? -1 : 1, at = REACH;
    while (at + step >= view->first && at + step <= view->last && view->bytes[at + step] == BREAKPOINT_BYTE)
        at += step;
    int start = at - (int)edge, telling = 0;
    if (start < view->first || start + TRAP_EDGE_BYTES - 1 > view->last)
        return -1;
    __u64 words[2];
    memcpy(words, &view->bytes[start], sizeof words);
    entry->mark = trap_mark(words, edge);
    entry->edge_distance = at - REACH;
    for (int i = 0; i < TRAP_EDGE_BYTES; i++)
        telling += trap_byte_is_telling(view->bytes[start + i]);
    return telling;
}

static void describe_run(const struct view *view, struct trap_entry trap, GArray *entries)
{
    struct trap_entry first = trap, last = trap;
    int before = describe_edge(view, TRAP_RUN_BEGINS, &first), after = describe_edge(view, TRAP_RUN_ENDS, &last);
    int needed = CLAMP(MAX(before, after), 0, MIN_TELLING_BYTES);
    if (before >= needed)
        g_array_append_val(entries, first);
    if (after >= needed)
        g_array_append_val(entries, last);
}

/* Traps nearby come and go, so the run is described without them and with them. */
void trap_describe(int fd, uint64_t offset, GHashTable *traps, GArray *entries)
{
    struct view view = {.first = REACH - (int)MIN(offset, REACH)};
    uint64_t origin = offset - REACH;
    ssize_t size = pread(fd, &view.bytes[view.first], sizeof view.bytes - view.first, (off_t)(origin + view.first));
    view.last = view.first + (int)size - 1;
    if (view.last < REACH)
        return;
    struct trap_entry trap = {.offset = offset, .file = fd};
    view.bytes[REACH] = BREAKPOINT_BYTE;
    describe_run(&view, trap, entries);
    bool has_neighbours = false;
    for (int at = MAX(view.first, REACH - TRAP_EDGE_BYTES); at <= MIN(view.last, REACH + TRAP_EDGE_BYTES); at++) {
        if (at != REACH && g_hash_table_contains(traps, GSIZE_TO_POINTER(origin + at))) {
            view.bytes[at] = BREAKPOINT_BYTE;
            has_neighbours = true;
        }
    }
    if (has_neighbours)
        describe_run(&view, trap, entries);
}

uint32_t trap_table_add(struct trap_table *table, const struct trap_entry *entry)
{
    struct shared_part *shared = table->shared;
    GArray *unused = table->free_numbers;
    uint32_t number;
    if (unused->len) {
        number = g_array_index(unused, uint32_t, unused->len - 1);
        g_array_set_size(unused, unused->len - 1);
    } else if (shared->end < MAX_TRAP_MARKS) {
        number = shared->end++;
    } else {
        return 0;
    }
    shared->entries[number] = *entry;
    __atomic_add_fetch(&shared->version, 1, __ATOMIC_RELEASE);
    return number;
}

const struct trap_entry *trap_table_get(const struct trap_table *table, uint32_t number)
{
    return &table->shared->entries[number];
}

void trap_table_remove(struct trap_table *table, uint32_t number)
{
    table->shared->entries[number].mark = 0;
    g_array_append_val(table->free_numbers, number);
    __atomic_add_fetch(&table->shared->version, 1, __ATOMIC_RELEASE);
}

size_t trap_table_size(const struct trap_table *table)
{
    return table->shared->end - 1 - table->free_numbers->len;
}

void trap_index_deinit(struct trap_index *index)
{
    g_free(index->entries);
    g_free(index->buckets);
    g_free(index->chains);
    *index = (struct trap_index){0};
}

void trap_index_update(struct trap_index *index, const struct trap_table *table)
{
    const struct shared_part *shared = table->shared;
    uint64_t version = __atomic_load_n(&shared->version, __ATOMIC_ACQUIRE);
    if (version == index->version)
        return;
    trap_index_deinit(index);
    /* Most lookups are for a mark that is not there, and are quickest in a sparse table. */
    uint32_t end = shared->end, bucket_count = 2U << g_bit_storage(MAX(end, 1024));
    *index = (struct trap_index){.entries = g_new(struct trap_entry, end),
                                 .buckets = g_new0(uint32_t, bucket_count),
                                 .chains = g_new(uint32_t, end),
                                 .bucket_mask = bucket_count - 1,
                                 .version = version};
    for (uint32_t number = 1; number < end; number++) {
        struct trap_entry entry = shared->entries[number];
        if (!entry.mark)
            continue;
        uint32_t *bucket = &index->buckets[entry.mark & index->bucket_mask];
        index->entries[index->count] = entry;
        index->chains[index->count] = *bucket;
        *bucket = ++index->count;
    }
}

const struct trap_entry *trap_index_find(const struct trap_index *index, uint64_t mark, const struct trap_entry *after)
{
    if (!index->count)
        return NULL;
    uint32_t link = after ? index->chains[after - index->entries] : index->buckets[mark & index->bucket_mask];
    while (link && index->entries[link - 1].mark != mark)
        link = index->chains[link - 1];
    return link ? &index->entries[link - 1] : NULL;
}
