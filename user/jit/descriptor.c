/*
 * A poll walks the list and copies what is new, and then must learn whether the runtime changed any of it meanwhile.
 * The list's sequence lock settles that for all entries, and Android2's own locks settle it for each. Without a
 * lock, an entry counts if a second walk finds it again, with the same bytes.
 */
#include "jit/descriptor.h"

#include <elf.h>

#include "base/clock.h"

#define STUCK_LOCK_NS (500 * NS_PER_MS)

enum {
    MAX_ATTEMPTS = 3,
    /* A recycled entry can be in the list for one reading and out of it for the next, but hardly this often. */
    READINGS_WITHOUT_LOCK = 8,
    MAX_HELD_BYTES = 1 << 30, /* for all files of one descriptor */
};

const struct jit_interface JIT_INTERFACES[JIT_INTERFACE_COUNT] = {
    {"__jit_debug_descriptor", "__jit_debug_register_code", false},
    {"__dex_debug_descriptor", "__dex_debug_register_code", true},
    {"g_jitDebugDescriptor", NULL, false},
    {"g_dexDebugDescriptor", NULL, true},
};

struct registration {
    struct list_entry entry;
    GBytes *file;              /* NULL if it was refused or unreadable */
    struct jit_object *object; /* NULL if the file is of no use */
    uint64_t last_walk;
};

struct descriptor {
    struct jit_reader reader;
    struct jit_listener listener;
    const struct memory *memory;
    uint64_t address;
    bool holds_bytecode;
    GHashTable *live; /* an entry's address -> struct registration */
    size_t held_bytes;
    uint64_t walks;
    uint64_t polled_ns;
    bool is_current;
    uint32_t sequence;        /* at the last poll */
    uint64_t sequence_ns;     /* since when it has had that value */
    struct list_entry newest; /* at the last poll, if `is_current`; zero for an empty list */
    const char *last_damage;
};

/* One walk, and the files that it copied. */
struct scan {
    struct list_head head;
    enum list_end end;
    GArray *entries;  /* struct list_entry */
    GPtrArray *files; /* GBytes or NULL, for each entry */
};

static void scan_deinit(struct scan *scan)
{
    g_clear_pointer(&scan->entries, g_array_unref);
    g_clear_pointer(&scan->files, g_ptr_array_unref);
}

#define auto_scan __attribute__((cleanup(scan_deinit))) struct scan

static struct list_entry *entry_at(const struct scan *scan, size_t index)
{
    return &g_array_index(scan->entries, struct list_entry, index);
}

static void registration_free(void *pointer)
{
    struct registration *registration = pointer;
    g_clear_pointer(&registration->file, g_bytes_unref);
    g_clear_pointer(&registration->object, jit_object_unref);
    g_free(registration);
}

static void trouble(struct descriptor *descriptor, const char *what)
{
    descriptor->listener.trouble(descriptor->listener.user, what);
}

static struct registration *find(struct descriptor *descriptor, uint64_t entry_address)
{
    return g_hash_table_lookup(descriptor->live, GSIZE_TO_POINTER(entry_address));
}

static void report_removal(struct descriptor *descriptor, struct registration *registration, uint64_t time_ns)
{
    if (registration->file)
        descriptor->held_bytes -= g_bytes_get_size(registration->file);
    if (registration->object)
        descriptor->listener.removed(descriptor->listener.user, registration->object, time_ns);
}

static void remove_entry(struct descriptor *descriptor, uint64_t entry_address, uint64_t time_ns)
{
    struct registration *registration = find(descriptor, entry_address);
    if (registration)
        report_removal(descriptor, registration, time_ns);
    g_hash_table_remove(descriptor->live, GSIZE_TO_POINTER(entry_address));
}

static struct jit_object *make_object(struct descriptor *descriptor, enum list_layout layout,
                                      const struct list_entry *entry, GBytes *file)
{
    enum jit_source source = layout == LAYOUT_GDB   ? JIT_SOURCE_GDB
                             : layout == LAYOUT_ARK ? JIT_SOURCE_PANDA
                                                    : JIT_SOURCE_ART;
    if (!entry->size) /* ART's separators */
        return NULL;
    if (!file) {
        trouble(descriptor, entry->size > JIT_MAX_OBJECT_BYTES ? "JIT objects larger than 64 MiB"
                                                               : "JIT objects that could not be copied");
        return NULL;
    }
    bool is_elf = g_bytes_get_size(file) >= SELFMAG && memcmp(g_bytes_get_data(file, NULL), ELFMAG, SELFMAG) == 0;
    if (descriptor->holds_bytecode || (layout == LAYOUT_ARK && !is_elf))
        return jit_object_from_bytecode(source, entry->file, file);
    struct jit_object *object = jit_object_from_elf(source, file);
    if (!object)
        trouble(descriptor, "JIT objects that are not valid ELF");
    return object;
}

static bool same_bytes(GBytes *a, GBytes *b)
{
    return a == b || (a && b && g_bytes_equal(a, b));
}

static bool is_known(struct descriptor *descriptor, const struct list_entry *entry, GBytes *file)
{
    struct registration *known = find(descriptor, entry->address);
    return known && list_entry_is_same(&known->entry, entry) && same_bytes(known->file, file);
}

static void add_entry(struct descriptor *descriptor, enum list_layout layout, const struct list_entry *entry,
                      GBytes *file, uint64_t time_ns)
{
    if (is_known(descriptor, entry, file))
        return;
    remove_entry(descriptor, entry->address, time_ns);
    if (g_hash_table_size(descriptor->live) >= JIT_MAX_ENTRIES || descriptor->held_bytes > MAX_HELD_BYTES) {
        trouble(descriptor, "JIT objects beyond the limit for one descriptor");
        return;
    }
    struct registration *registration = g_new(struct registration, 1);
    *registration = (struct registration){
        .entry = *entry,
        .file = file ? g_bytes_ref(file) : NULL,
        .object = make_object(descriptor, layout, entry, file),
        .last_walk = descriptor->walks,
    };
    descriptor->held_bytes += file ? g_bytes_get_size(file) : 0;
    g_hash_table_insert(descriptor->live, GSIZE_TO_POINTER(entry->address), registration);
    if (registration->object)
        descriptor->listener.added(descriptor->listener.user, registration->object, time_ns);
}

static GBytes *copy_file(struct descriptor *descriptor, const struct list_entry *entry)
{
    if (!entry->size || entry->size > JIT_MAX_OBJECT_BYTES)
        return NULL;
    g_autofree void *bytes = g_malloc(entry->size);
    if (!memory_read(descriptor->memory, entry->file, bytes, entry->size))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), entry->size);
}

static void copy_files(struct descriptor *descriptor, struct scan *scan)
{
    scan->files = g_ptr_array_new_full(scan->entries->len, (GDestroyNotify)g_bytes_unref);
    size_t total = 0;
    for (size_t i = 0; i < scan->entries->len; i++) {
        const struct list_entry *entry = entry_at(scan, i);
        struct registration *known = find(descriptor, entry->address);
        /* Only a time tells an entry from a later one that reuses all its addresses. */
        if (known && entry->time_ns && list_entry_is_same(&known->entry, entry)) {
            g_ptr_array_add(scan->files, known->file ? g_bytes_ref(known->file) : NULL);
            continue;
        }
        total += entry->size <= JIT_MAX_OBJECT_BYTES ? entry->size : 0;
        g_ptr_array_add(scan->files, total <= MAX_HELD_BYTES ? copy_file(descriptor, entry) : NULL);
    }
}

static void walk(struct descriptor *descriptor, struct scan *scan, const struct list_entry *stop)
{
    g_clear_pointer(&scan->entries, g_array_unref);
    scan->entries = g_array_new(false, false, sizeof(struct list_entry));
    scan->end = list_walk(descriptor->memory, &scan->head, stop, scan->entries);
}

/* Where the lock counts as many changes as there are new entries, none was removed, and the old ones need no visit. */
static void walk_changes(struct descriptor *descriptor, struct scan *scan)
{
    bool may_stop = scan->head.layout != LAYOUT_GDB && descriptor->is_current && descriptor->newest.address;
    walk(descriptor, scan, may_stop ? &descriptor->newest : NULL);
    if (scan->end == LIST_STOPPED && scan->head.sequence - descriptor->sequence != 2 * scan->entries->len)
        walk(descriptor, scan, NULL);
}

/* An entry's own time counts if it is on snag's clock, as far as one can tell. */
static void accept(struct descriptor *descriptor, const struct scan *scan, size_t index, uint64_t now_ns)
{
    const struct list_entry *entry = entry_at(scan, index);
    bool is_plausible = entry->time_ns > descriptor->polled_ns && entry->time_ns <= now_ns;
    add_entry(descriptor, scan->head.layout, entry, scan->files->pdata[index],
              is_plausible ? entry->time_ns : descriptor->polled_ns);
}

static void remove_unseen(struct descriptor *descriptor, uint64_t time_ns)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, descriptor->live);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct registration *registration = value;
        if (registration->last_walk != descriptor->walks) {
            report_removal(descriptor, registration, time_ns);
            g_hash_table_iter_remove(&iterator);
        }
    }
}

static void report_damage(struct descriptor *descriptor, const char *damage)
{
    if (damage && damage != descriptor->last_damage)
        trouble(descriptor, damage);
    descriptor->last_damage = damage;
}

/* The scan saw the list at rest. */
static void accept_all(struct descriptor *descriptor, const struct scan *scan, uint64_t now_ns)
{
    static const char *const DAMAGE[] = {
        [LIST_TORN] = "JIT descriptor lists that are torn",
        [LIST_CYCLIC] = "JIT descriptor lists that run in a circle",
        [LIST_UNREADABLE] = "JIT descriptor lists that lead into unreadable memory",
        [LIST_TOO_LONG] = "JIT descriptor lists with over a million entries",
    };
    report_damage(descriptor, DAMAGE[scan->head.sequence % 2 ? LIST_TORN : scan->end]);
    descriptor->walks++;
    for (size_t i = 0; i < scan->entries->len; i++) {
        struct registration *known = find(descriptor, entry_at(scan, i)->address);
        if (known)
            known->last_walk = descriptor->walks;
    }
    if (scan->end == LIST_WHOLE || scan->end == LIST_TORN)
        remove_unseen(descriptor, now_ns);
    for (size_t i = scan->entries->len; i > 0; i--)
        if (entry_at(scan, i - 1)->sequence % 2 == 0)
            accept(descriptor, scan, i - 1, now_ns);
    if (scan->entries->len || scan->end != LIST_STOPPED)
        descriptor->newest = scan->entries->len ? *entry_at(scan, 0) : (struct list_entry){0};
}

static bool file_is_unchanged(struct descriptor *descriptor, const struct scan *scan, size_t index)
{
    if (!scan->files->pdata[index] || is_known(descriptor, entry_at(scan, index), scan->files->pdata[index]))
        return true;
    g_autoptr(GBytes) again = copy_file(descriptor, entry_at(scan, index));
    return same_bytes(scan->files->pdata[index], again);
}

static bool second_walk_agrees(struct descriptor *descriptor, const struct scan *scan)
{
    auto_scan second = {0};
    if (!list_read_head(descriptor->memory, descriptor->address, &second.head))
        return false;
    walk(descriptor, &second, NULL);
    if (second.end != scan->end || second.entries->len != scan->entries->len)
        return false;
    for (size_t i = 0; i < scan->entries->len; i++)
        if (!list_entry_is_same(entry_at(scan, i), entry_at(&second, i)) || !file_is_unchanged(descriptor, scan, i))
            return false;
    return true;
}

/* Whether an entry is still in the list, for a layout in which only its neighbour can tell. */
static bool is_linked(struct descriptor *descriptor, const struct list_entry *entry)
{
    struct list_head head;
    struct list_entry previous;
    if (!entry->previous)
        return list_read_head(descriptor->memory, descriptor->address, &head) && head.first == entry->address;
    return list_read_entry(descriptor->memory, LAYOUT_GDB, entry->previous, &previous) &&
           previous.next == entry->address;
}

static bool is_steady(struct descriptor *descriptor, const struct scan *scan, size_t index)
{
    const struct list_entry *entry = entry_at(scan, index);
    bool has_lock = scan->head.layout == LAYOUT_ANDROID2;
    for (unsigned left = has_lock ? 1 : READINGS_WITHOUT_LOCK; left > 0; left--) {
        struct list_entry again;
        if (!list_read_entry(descriptor->memory, scan->head.layout, entry->address, &again) ||
            !list_entry_is_same(entry, &again) || !(has_lock || is_linked(descriptor, &again)) ||
            !file_is_unchanged(descriptor, scan, index))
            return false;
    }
    return true;
}

/* The list is changing, but single entries can be vouched for. Removals wait for a walk of the list at rest. */
static void accept_steady_entries(struct descriptor *descriptor, const struct scan *scan, uint64_t now_ns)
{
    for (size_t i = scan->entries->len; i > 0; i--) {
        const struct list_entry *entry = entry_at(scan, i - 1);
        if (!scan->files->pdata[i - 1] || entry->sequence % 2 || is_known(descriptor, entry, scan->files->pdata[i - 1]))
            continue;
        if (is_steady(descriptor, scan, i - 1))
            accept(descriptor, scan, i - 1, now_ns);
    }
}

static bool lock_is_unchanged(struct descriptor *descriptor, const struct scan *scan)
{
    struct list_head after;
    return list_read_head(descriptor->memory, descriptor->address, &after) && after.sequence == scan->head.sequence;
}

/* True if the list was seen at rest. */
static bool attempt(struct descriptor *descriptor, struct list_head head, uint64_t now_ns, bool is_last)
{
    bool has_lock = head.layout != LAYOUT_GDB;
    bool same_sequence = has_lock && head.sequence == descriptor->sequence;
    if (same_sequence && descriptor->is_current)
        return true;
    /* A writer that is stopped, or died, inside its change must not hide the other entries for ever. */
    bool is_stuck = is_last || (same_sequence && now_ns - descriptor->sequence_ns >= STUCK_LOCK_NS);
    bool is_locked = head.sequence % 2 && !is_stuck;
    if (is_locked && head.layout != LAYOUT_ANDROID2)
        return false;

    auto_scan scan = {.head = head};
    walk_changes(descriptor, &scan);
    copy_files(descriptor, &scan);
    bool lock_vouches = has_lock && head.sequence % 2 == 0;
    if (!is_locked && (lock_vouches || second_walk_agrees(descriptor, &scan)) && lock_is_unchanged(descriptor, &scan)) {
        accept_all(descriptor, &scan, now_ns);
        return true;
    }
    if (head.layout == LAYOUT_ANDROID2 || head.layout == LAYOUT_GDB)
        accept_steady_entries(descriptor, &scan, now_ns);
    return false;
}

static void poll_descriptor(struct jit_reader *reader, uint64_t now_ns, bool is_last)
{
    struct descriptor *descriptor = (struct descriptor *)reader;
    struct list_head head;
    for (unsigned attempts = 0; attempts < MAX_ATTEMPTS; attempts++) {
        if (!list_read_head(descriptor->memory, descriptor->address, &head)) {
            descriptor->is_current = false;
            return;
        }
        descriptor->is_current = attempt(descriptor, head, now_ns, is_last);
        if (head.sequence != descriptor->sequence)
            descriptor->sequence_ns = now_ns;
        descriptor->sequence = head.sequence;
        if (descriptor->is_current) {
            descriptor->polled_ns = now_ns;
            return;
        }
    }
}

bool jit_descriptor_notify(struct jit_reader *reader, const struct jit_notice *notice)
{
    struct descriptor *descriptor = (struct descriptor *)reader;
    const struct memory_piece head_piece = {descriptor->address, sizeof notice->head, (const uint8_t *)notice->head};
    const struct memory_piece entry_piece = {notice->entry_address, sizeof notice->entry,
                                             (const uint8_t *)notice->entry};
    struct memory_snapshot head_copy = memory_snapshot_of(&head_piece, 1);
    struct memory_snapshot entry_copy = memory_snapshot_of(&entry_piece, 1);
    struct list_head head;
    struct list_entry entry;
    if (!list_read_head(&head_copy.memory, descriptor->address, &head) ||
        !list_read_entry(&entry_copy.memory, head.layout, notice->entry_address, &entry))
        return false;
    /* The next poll cannot reason from the lock's count, since the set no longer is what the last one left. */
    descriptor->newest = (struct list_entry){0};
    descriptor->sequence = head.sequence + 1;
    if (notice->is_removal)
        remove_entry(descriptor, entry.address, notice->time_ns);
    else if (notice->file || !entry.size || entry.size > JIT_MAX_OBJECT_BYTES)
        add_entry(descriptor, head.layout, &entry, notice->file, notice->time_ns);
    else
        return false;
    /* What a later poll finds must not seem older than this change, which may have been at the same address. */
    descriptor->polled_ns = MAX(descriptor->polled_ns, notice->time_ns);
    return true;
}

bool jit_descriptor_is_current(const struct jit_reader *reader)
{
    return ((const struct descriptor *)reader)->is_current;
}

void jit_descriptor_clear(struct jit_reader *reader, uint64_t time_ns)
{
    struct descriptor *descriptor = (struct descriptor *)reader;
    descriptor->walks++;
    descriptor->is_current = false;
    remove_unseen(descriptor, time_ns);
}

static void destroy_descriptor(struct jit_reader *reader)
{
    g_hash_table_unref(((struct descriptor *)reader)->live);
    g_free(reader);
}

struct jit_reader *jit_descriptor_create(const struct memory *memory, uint64_t address, bool holds_bytecode,
                                         const struct jit_listener *listener)
{
    struct descriptor *descriptor = g_new(struct descriptor, 1);
    *descriptor = (struct descriptor){
        .reader = {poll_descriptor, destroy_descriptor},
        .listener = *listener,
        .memory = memory,
        .address = address,
        .holds_bytecode = holds_bytecode,
        .live = g_hash_table_new_full(NULL, NULL, NULL, registration_free),
    };
    return &descriptor->reader;
}
