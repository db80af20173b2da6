#include "kernel/site_table.h"

#include "base/slots.h"
#include "kernel/map.h"

struct stored_code {
    GBytes *ops;
    struct code_range range;
    unsigned users;
};

struct site_table {
    int sites_map, hits_map, code_map;
    struct slots *sites, *code;
    GPtrArray *owners;         /* by site index */
    GHashTable *code_by_ops;   /* GBytes -> struct stored_code */
    GHashTable *code_by_start; /* owns each struct stored_code */
};

static void stored_code_destroy(void *pointer)
{
    struct stored_code *stored = pointer;
    g_bytes_unref(stored->ops);
    g_free(stored);
}

struct site_table *site_table_create(int sites_map, int hits_map, int code_map)
{
    struct site_table *table = g_new(struct site_table, 1);
    *table = (struct site_table){
        .sites_map = sites_map,
        .hits_map = hits_map,
        .code_map = code_map,
        .sites = slots_create(MAX_SITES),
        .code = slots_create(MAX_CODE_OPS),
        .owners = g_ptr_array_new(),
        .code_by_ops = g_hash_table_new(g_bytes_hash, g_bytes_equal),
        .code_by_start = g_hash_table_new_full(NULL, NULL, NULL, stored_code_destroy),
    };
    return table;
}

void site_table_destroy(struct site_table *table)
{
    slots_destroy(table->sites);
    slots_destroy(table->code);
    g_ptr_array_unref(table->owners);
    g_hash_table_unref(table->code_by_ops);
    g_hash_table_unref(table->code_by_start);
    g_free(table);
}

static void set_owner(struct site_table *table, uint32_t first, uint32_t count, void *owner)
{
    g_ptr_array_set_size(table->owners, (int)MAX(table->owners->len, first + count));
    for (uint32_t i = 0; i < count; i++)
        table->owners->pdata[first + i] = owner;
}

uint32_t site_table_reserve(struct site_table *table, uint32_t count, void *owner)
{
    uint32_t first = slots_take(table->sites, count);
    if (first)
        set_owner(table, first, count, owner);
    return first;
}

void site_table_silence(struct site_table *table, uint32_t first, uint32_t count)
{
    g_autofree struct site_entry *entries = g_new0(struct site_entry, count);
    map_read_range(table->sites_map, first, entries, count);
    for (uint32_t i = 0; i < count; i++)
        entries[i].probe = 0;
    site_table_write(table, first, entries, count, NULL);
}

static uint32_t count_hot(uint32_t first, uint32_t count)
{
    return MIN(count, HOT_SITES - MIN(first, HOT_SITES));
}

void site_table_release(struct site_table *table, uint32_t first, uint32_t count)
{
    g_autofree struct site_entry *blanks = g_new0(struct site_entry, count);
    site_table_write(table, first, blanks, count, NULL);
    g_autofree uint64_t *no_hits = g_new0(uint64_t, (size_t)count_hot(first, count) * map_cpu_count());
    if (no_hits)
        map_write_range(table->hits_map, first, no_hits, count_hot(first, count));
    set_owner(table, first, count, NULL);
    slots_give_back(table->sites, first, count);
}

void *site_table_owner(const struct site_table *table, uint32_t index)
{
    return index < table->owners->len ? table->owners->pdata[index] : NULL;
}

bool site_table_write(struct site_table *table, uint32_t first, const struct site_entry *entries, uint32_t count,
                      GError **error)
{
    return map_write_range(table->sites_map, first, entries, count) || fail_errno(error, "cannot write BPF's sites");
}

struct site_entry *site_table_read(const struct site_table *table, uint32_t first, uint32_t count)
{
    struct site_entry *entries = g_new0(struct site_entry, count);
    map_read_range(table->sites_map, first, entries, count);
    size_t cpus = map_cpu_count(), hot = count_hot(first, count);
    g_autofree uint64_t *hits = g_new0(uint64_t, hot * cpus);
    if (hits)
        map_read_range(table->hits_map, first, hits, hot);
    for (size_t i = 0; i < hot * cpus; i++)
        entries[i / cpus].hits += hits[i];
    return entries;
}

static struct stored_code *add_code(struct site_table *table, GBytes *ops, uint32_t length, GError **error)
{
    uint32_t start = length > VM_MAX_OPS ? 0 : slots_take(table->code, length);
    if (!start) {
        error_set(error, STATUS_RESOURCE_EXHAUSTED,
                  "the probes' conditions and arguments need more than %d instructions; narrow the probes",
                  MAX_CODE_OPS);
        return NULL;
    }
    if (!map_write_range(table->code_map, start, g_bytes_get_data(ops, NULL), length)) {
        error_set_errno(error, "cannot write BPF's code");
        slots_give_back(table->code, start, length);
        return NULL;
    }
    struct stored_code *stored = g_new(struct stored_code, 1);
    *stored = (struct stored_code){g_bytes_ref(ops), {start, length}, 0};
    g_hash_table_insert(table->code_by_ops, ops, stored);
    g_hash_table_insert(table->code_by_start, GUINT_TO_POINTER(start), stored);
    return stored;
}

bool site_table_store_code(struct site_table *table, struct program program, struct code_range *range, GError **error)
{
    *range = (struct code_range){0};
    if (!program.length)
        return true;
    g_autoptr(GBytes) ops = g_bytes_new(program.ops, program.length * sizeof *program.ops);
    struct stored_code *stored =
        g_hash_table_lookup(table->code_by_ops, ops) ?: add_code(table, ops, program.length, error);
    if (!stored)
        return false;
    stored->users++;
    *range = stored->range;
    return true;
}

void site_table_drop_code(struct site_table *table, struct code_range range)
{
    struct stored_code *stored = g_hash_table_lookup(table->code_by_start, GUINT_TO_POINTER(range.start));
    if (!stored || --stored->users)
        return;
    slots_give_back(table->code, range.start, range.length);
    g_hash_table_remove(table->code_by_ops, stored->ops);
    g_hash_table_remove(table->code_by_start, GUINT_TO_POINTER(range.start));
}
