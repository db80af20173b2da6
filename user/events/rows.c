#include "events/rows.h"

#include <string.h>

#include "base/arena.h"

struct row {
    struct total total; /* first, so that a pointer to one is a pointer to the other */
    unsigned twin;
    GArray *buckets; /* or NULL */
    uint64_t table_id;
};

struct rows {
    GHashTable *set;
    GPtrArray *all; /* struct row; or whatever rows_limit() has chosen */
    GStringChunk *names;
    struct arena arena;
};

static bool has_text(const struct value *value)
{
    return value->kind == VALUE_STRING || value->kind == VALUE_ENUM;
}

static guint hash_row(const void *pointer)
{
    const struct total *total = pointer;
    uint64_t hash = g_str_hash(total->function);
    for (const struct value *part = total->key; part && part < total->key + total->key_count; part++) {
        hash = (hash ^ (has_text(part) ? 0 : part->bits)) * UINT64_C(0x9e3779b97f4a7c15);
        for (size_t i = 0; has_text(part) && i < part->length; i++)
            hash = (hash ^ (uint8_t)part->text[i]) * UINT64_C(0x100000001b3);
    }
    return hash ^ hash >> 32;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_parts(const struct value *a, const struct value *b)
{
    if (a->kind != b->kind)
        return ORDER(a->kind, b->kind);
    if (has_text(a))
        return memcmp(a->text, b->text, MIN(a->length, b->length)) ?: ORDER(a->length, b->length) ?: a->cut - b->cut;
    return a->kind == VALUE_SIGNED || a->kind == VALUE_WORD ? ORDER(a->integer, b->integer) : ORDER(a->bits, b->bits);
}

static int compare_names(const struct row *first, const struct row *second)
{
    const struct total *a = &first->total, *b = &second->total;
    int order = a->is_other - b->is_other ?: strcmp(a->function, b->function) ?: strcmp(a->module, b->module)
                ?: g_strcmp0(a->condition, b->condition) ?: g_strcmp0(a->until, b->until) ?: ORDER(a->key_count, b->key_count);
    for (size_t i = 0; i < a->key_count && !order; i++)
        order = compare_parts(&a->key[i], &b->key[i]);
    return order ?: ORDER(first->twin, second->twin);
}

static gboolean rows_equal(const void *a, const void *b)
{
    return !compare_names(a, b);
}

static void release_row(void *row)
{
    g_clear_pointer(&((struct row *)row)->buckets, g_array_unref);
}

struct rows *rows_create(void)
{
    struct rows *rows = g_new(struct rows, 1);
    *rows = (struct rows){g_hash_table_new_full(hash_row, rows_equal, release_row, NULL), g_ptr_array_new(),
                          .names = g_string_chunk_new(1024)};
    return rows;
}

void rows_destroy(struct rows *rows)
{
    g_hash_table_unref(rows->set);
    g_ptr_array_unref(rows->all);
    g_string_chunk_free(rows->names);
    arena_deinit(&rows->arena);
    g_free(rows);
}

static const char *keep_name(struct rows *rows, const char *name)
{
    return name ? g_string_chunk_insert_const(rows->names, name) : NULL;
}

static struct row *find_row(struct rows *rows, const struct total *like, unsigned twin)
{
    struct row *row = g_hash_table_lookup(rows->set, &(struct row){*like, .twin = twin});
    if (row)
        return row;
    struct value *key = arena_new(&rows->arena, struct value, like->key_count);
    for (size_t i = 0; i < like->key_count; i++) {
        const struct value *part = &like->key[i];
        key[i] = (struct value){part->kind, part->cut, keep_name(rows, part->name), .bits = part->bits, .text = ""};
        if (has_text(part)) {
            key[i].text = arena_copy(&rows->arena, part->text, part->length);
            key[i].length = part->length;
        }
    }
    row = arena_new(&rows->arena, struct row, 1);
    row->twin = twin;
    row->total = (struct total){
        .module = keep_name(rows, like->module),
        .function = keep_name(rows, like->function),
        .condition = keep_name(rows, like->condition),
        .until = keep_name(rows, like->until),
        .key = key,
        .key_count = like->key_count,
        .is_other = like->is_other,
        .amount = keep_name(rows, like->amount),
        .is_duration = like->is_duration,
        .is_histogram = like->is_histogram,
    };
    g_hash_table_add(rows->set, row);
    g_ptr_array_add(rows->all, row);
    return row;
}

void row_add_bucket(struct row *row, struct histogram_bucket bucket)
{
    if (!row->buckets)
        row->buckets = g_array_new(false, false, sizeof bucket);
    struct histogram_bucket *buckets = (struct histogram_bucket *)row->buckets->data;
    size_t low = 0, high = row->buckets->len;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (buckets[middle].low < bucket.low)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < row->buckets->len && buckets[low].low == bucket.low)
        buckets[low].count += bucket.count;
    else
        g_array_insert_val(row->buckets, low, bucket);
    row->total.buckets = (const struct histogram_bucket *)row->buckets->data;
    row->total.bucket_count = row->buckets->len;
}

static void add_to_row(struct row *row, const struct total *part)
{
    struct total *total = &row->total;
    if (part->count) {
        total->least = total->count ? MIN(total->least, part->least) : part->least;
        total->greatest = total->count ? MAX(total->greatest, part->greatest) : part->greatest;
        total->has_extremes = part->has_extremes && (total->has_extremes || !total->count);
    }
    total->count += part->count;
    total->errors += part->errors;
    total->has_errors |= part->has_errors;
    total->inlined_hits += part->inlined_hits;
    total->inlined_sites = MAX(total->inlined_sites, part->inlined_sites);
    total->is_unsplit |= part->is_unsplit;
    total->sum = (__int128)((unsigned __int128)total->sum + part->sum);
    for (size_t i = 0; i < part->bucket_count; i++)
        row_add_bucket(row, part->buckets[i]);
}

struct row *rows_add(struct rows *rows, const struct total *part, unsigned twin)
{
    struct row *row = find_row(rows, part, twin);
    add_to_row(row, part);
    return row;
}

void rows_merge(struct rows *rows, const struct total *total, uint64_t table_id)
{
    enum {
        MAX_TWINS = 64
    };
    struct row *row = find_row(rows, total, 0);
    while (row->table_id == table_id && row->twin < MAX_TWINS)
        row = find_row(rows, total, row->twin + 1);
    row->table_id = table_id;
    add_to_row(row, total);
}

bool rows_suit(const struct rows *rows, const struct total *total)
{
    const struct total *model = rows->all->len ? rows->all->pdata[0] : total;
    bool suits = model->is_histogram == total->is_histogram && model->is_duration == total->is_duration &&
                 model->key_count == total->key_count && !g_strcmp0(model->amount, total->amount) &&
                 !g_strcmp0(model->until, total->until);
    for (size_t i = 0; suits && i < total->key_count; i++)
        suits = !g_strcmp0(model->key[i].name, total->key[i].name);
    return suits;
}

static int largest_first(const void *first, const void *second)
{
    const struct row *a = *(struct row *const *)first, *b = *(struct row *const *)second;
    return !a->total.count - !b->total.count ?: a->total.is_other - b->total.is_other
           ?: ORDER(total_size(&b->total), total_size(&a->total)) ?: compare_names(a, b);
}

struct totals_event rows_sorted(struct rows *rows)
{
    g_ptr_array_sort(rows->all, largest_first);
    return (struct totals_event){(const struct total *const *)rows->all->pdata, .count = rows->all->len};
}

/* Adds rows up into the row "(other)", which keeps a function, module or condition only if they all share it. */
static struct total rest_of(const struct total *const *totals, size_t count, struct arena *arena)
{
    struct total rest = *totals[0];
    struct value *key = arena_new(arena, struct value, rest.key_count);
    for (size_t i = 0; i < rest.key_count; i++)
        key[i].name = rest.key[i].name;
    rest.key = key;
    rest.is_other = true;
    for (size_t i = 1; i < count; i++) {
        rest.function = strcmp(rest.function, totals[i]->function) != 0 ? OTHER_ROW_NAME : rest.function;
        rest.module = strcmp(rest.module, totals[i]->module) != 0 ? "" : rest.module;
        rest.condition = g_strcmp0(rest.condition, totals[i]->condition) ? NULL : rest.condition;
    }
    return rest;
}

struct totals_event rows_limit(struct rows *spare, const struct totals_event *table, size_t limit)
{
    if (!limit || table->count <= limit)
        return *table;
    size_t kept = 0;
    for (; kept < limit && !table->rows[kept]->is_other; kept++)
        g_ptr_array_add(spare->all, (void *)table->rows[kept]);
    struct total like = rest_of(table->rows + kept, table->count - kept, &spare->arena);
    struct row *rest = find_row(spare, &like, 0);
    for (size_t i = kept; i < table->count; i++)
        add_to_row(rest, table->rows[i]);
    return (struct totals_event){(const struct total *const *)spare->all->pdata, spare->all->len, table->from_ns,
                                 table->to_ns};
}
