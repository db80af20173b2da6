/* A table of functions: what was spent in each (self), and in it and all that it called (total). */
#include <math.h>

#include "output/names.h"
#include "output/pair_map.h"
#include "output/text.h"
#include "output/tree_writer.h"

enum {
    WIDEST_MODULE = 28
};

struct row {
    const struct call_label *label;
    uint64_t self[SIDE_COUNT], total[SIDE_COUNT];
    unsigned open; /* how often the function is on the path being walked: recursion counts once */
};

struct table {
    const struct measure *measure;
    const uint64_t *whole; /* for each side */
    GPtrArray *rows;
    struct pair_map rows_by_label;
};

static struct row *row_of(struct table *table, const struct call_label *label)
{
    void **slot = pair_map_slot(&table->rows_by_label, label->id, 0);
    if (!*slot) {
        *slot = g_memdup2(&(struct row){.label = label}, sizeof(struct row));
        g_ptr_array_add(table->rows, *slot);
    }
    return *slot;
}

static void enter(const struct call_node *node, void *table)
{
    struct row *row = row_of(table, node->label);
    for (int side = 0; side < SIDE_COUNT; side++) {
        row->self[side] += node->charged[side];
        if (!row->open)
            row->total[side] += node->total[side];
    }
    row->open++;
}

static void leave(const struct call_node *node, void *table)
{
    row_of(table, node->label)->open--;
}

/* In percentage points. With no old side, that is the share itself. */
static double change(const uint64_t *part, const uint64_t *whole)
{
    return percent_of(part[SIDE_NEW], whole[SIDE_NEW]) - percent_of(part[SIDE_OLD], whole[SIDE_OLD]);
}

static int compare_rows(const void *left, const void *right, void *whole)
{
    const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;
    double order = fabs(change(b->self, whole)) - fabs(change(a->self, whole));
    if (order == 0)
        order = fabs(change(b->total, whole)) - fabs(change(a->total, whole));
    return order == 0 ? strcmp(a->label->name, b->label->name) : order < 0 ? -1 : 1;
}

static void write_shares(const struct table *table, struct output_file *file)
{
    GString *out = file->buffer;
    uint64_t whole = table->whole[SIDE_NEW];
    int count_width = MAX(measure_width(table->measure, whole), (int)strlen("TOTAL"));
    int module_width = strlen("MODULE");
    for (size_t i = 0; i < table->rows->len; i++) {
        const struct row *row = table->rows->pdata[i];
        module_width = MAX(module_width, (int)strnlen(row->label->module, WIDEST_MODULE));
    }
    text_set_style(out, STYLE_BOLD, file->colour);
    g_string_append_printf(out, "  SELF%%  %*s   TOTAL%%  %*s  %-*s  FUNCTION", count_width, "SELF", count_width,
                           "TOTAL", module_width, "MODULE");
    text_set_style(out, STYLE_PLAIN, file->colour);
    append(out, "\n");
    for (size_t i = 0; i < table->rows->len; i++) {
        const struct row *row = table->rows->pdata[i];
        measure_append_share(out, table->measure, row->self[SIDE_NEW], whole, count_width);
        measure_append_share(out, table->measure, row->total[SIDE_NEW], whole, count_width);
        g_string_append_printf(out, "%-*s  ", module_width, *row->label->module ? row->label->module : "-");
        text_append_function(out, row->label->name, row->label->kind, file->colour);
        append(out, "\n");
        output_file_spill(file);
    }
}

static void append_change(struct output_file *file, const uint64_t *part, const uint64_t *whole)
{
    double points = change(part, whole);
    text_set_style(file->buffer, points > 0 ? STYLE_WORSE : points < 0 ? STYLE_BETTER : STYLE_PLAIN, file->colour);
    g_string_append_printf(file->buffer, "%+7.2f", points);
    text_set_style(file->buffer, STYLE_PLAIN, file->colour);
    g_string_append_printf(file->buffer, "  %6.2f%%  %6.2f%%  ", percent_of(part[SIDE_OLD], whole[SIDE_OLD]),
                           percent_of(part[SIDE_NEW], whole[SIDE_NEW]));
}

/* The names that more than one row has. */
static GHashTable *find_namesakes(const GPtrArray *rows)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GHashTable *namesakes = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < rows->len; i++) {
        char *name = (char *)((const struct row *)rows->pdata[i])->label->name;
        if (!g_hash_table_add(seen, name))
            g_hash_table_add(namesakes, name);
    }
    return namesakes;
}

static void write_changes(const struct table *table, struct output_file *file)
{
    g_autoptr(GHashTable) namesakes = find_namesakes(table->rows);
    text_set_style(file->buffer, STYLE_BOLD, file->colour);
    append(file->buffer, "   SELF      OLD      NEW    TOTAL      OLD      NEW  FUNCTION");
    text_set_style(file->buffer, STYLE_PLAIN, file->colour);
    append(file->buffer, "\n");
    for (size_t i = 0; i < table->rows->len; i++) {
        const struct row *row = table->rows->pdata[i];
        append_change(file, row->self, table->whole);
        append_change(file, row->total, table->whole);
        text_append_function(file->buffer, row->label->name, row->label->kind, file->colour);
        if (g_hash_table_contains(namesakes, row->label->name))
            g_string_append_printf(file->buffer, " (%s)", frame_kind_name(row->label->kind));
        append(file->buffer, "\n");
        output_file_spill(file);
    }
}

static void write_table(const struct call_tree *tree, const struct call_node *root, bool is_diff,
                        struct output_file *file)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new_with_free_func(g_free);
    struct table table = {.measure = call_tree_measure(tree), .whole = root->total, .rows = rows};
    call_tree_walk(tree, root, enter, leave, &table);
    pair_map_clear(&table.rows_by_label);
    g_ptr_array_sort_with_data(rows, compare_rows, (void *)root->total);

    append(file->buffer, "# ");
    if (root->label)
        g_string_append_printf(file->buffer, "%s: ", root->label->name);
    if (is_diff) {
        append(file->buffer, "old: ");
        measure_append_with_unit(file->buffer, table.measure, root->total[SIDE_OLD]);
        append(file->buffer, ", new: ");
    }
    measure_append_with_unit(file->buffer, table.measure, root->total[SIDE_NEW]);
    if (root->self[SIDE_NEW] && !is_diff) {
        append(file->buffer, ", of which ");
        measure_append(file->buffer, table.measure, root->self[SIDE_NEW]);
        append(file->buffer, " without a frame");
    }
    append(file->buffer, "\n");
    if (is_diff)
        write_changes(&table, file);
    else
        write_shares(&table, file);
}

void top_render(struct call_tree *tree, bool is_diff, struct output_file *file)
{
    g_autoptr(GPtrArray) roots = call_tree_threads(tree, call_tree_finish(tree));
    for (size_t i = 0; i < roots->len; i++) {
        append(file->buffer, i ? "\n" : "");
        write_table(tree, roots->pdata[i], is_diff, file);
    }
}
