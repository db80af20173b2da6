#include "output/totals_text.h"

#include <inttypes.h>

#include "events/rows.h"
#include "output/histogram.h"
#include "output/text.h"

enum {
    COUNT_WIDTH = 12,
    WIDEST_ALIGNED = 72, /* a longer name pushes the rest of its line on, and not that of all lines */
    LISTED_IDLE_FUNCTIONS = 3,
    MAX_COLUMNS = 16,
};

enum column_kind {
    COLUMN_CALLS,
    COLUMN_INLINED,
    COLUMN_ERRORS,
    COLUMN_SHARE,
    COLUMN_SUM,
    COLUMN_LEAST,
    COLUMN_MEAN,
    COLUMN_GREATEST,
    COLUMN_FUNCTION,
    COLUMN_KEY,
};

struct column {
    enum column_kind kind;
    size_t part; /* of the key */
    size_t width;
};

struct table {
    struct totals_event shown;
    double whole; /* of which the rows have shares; 0 if some are negative */
    bool colour;
    struct column columns[MAX_COLUMNS];
    size_t column_count;
};

static void append_function(GString *out, const struct total *total, bool colour)
{
    text_append_function(out, total->function, FRAME_NATIVE, colour);
    if (total->condition) {
        append(out, " if ");
        text_append_printable(out, total->condition, -1);
    }
    if (total->until) {
        append(out, " until ");
        text_append_printable(out, total->until, -1);
    }
    if (!*total->module)
        return;
    text_set_style(out, STYLE_FAINT, colour);
    append(out, " (");
    text_append_printable(out, total->module, -1);
    if (total->inlined_sites)
        g_string_append_printf(out, ", inlined at %u site%s", total->inlined_sites,
                               total->inlined_sites == 1 ? "" : "s");
    append(out, ")");
    text_set_style(out, STYLE_PLAIN, colour);
}

static void append_key_part(GString *out, const struct total *total, size_t part)
{
    if (total->is_other)
        append(out, OTHER_ROW_NAME);
    else
        text_append_value(out, &total->key[part]);
}

static void append_share(GString *out, const struct table *table, const struct total *total)
{
    g_string_append_printf(out, "%.1f%%", 100 * (double)total_size(total) / table->whole);
}

static void append_amount(GString *out, const struct total *total, enum column_kind kind)
{
    if (!total->count)
        append(out, "-");
    else if (kind == COLUMN_MEAN)
        total_append_mean(out, total);
    else
        total_append_amount(out, total,
                            kind == COLUMN_SUM     ? total->sum
                            : kind == COLUMN_LEAST ? total->least
                                                   : total->greatest);
}

static void append_heading(GString *out, const struct table *table, const struct column *column)
{
    static const char *const headings[] = {"CALLS", "INLINED", "ERRORS", "SHARE",   "SUM",
                                           "MIN",   "MEAN",    "MAX",    "FUNCTION"};
    text_append_printable(
        out, column->kind == COLUMN_KEY ? table->shown.rows[0]->key[column->part].name ?: "" : headings[column->kind],
        -1);
}

/* `total` is NULL for the heading. */
static void append_cell(GString *out, const struct table *table, const struct column *column, const struct total *total,
                        bool colour)
{
    if (!total)
        append_heading(out, table, column);
    else if (column->kind == COLUMN_CALLS)
        append_unsigned(out, total->count - total->inlined_hits);
    else if (column->kind == COLUMN_INLINED && total->inlined_sites && !total->is_unsplit)
        append_unsigned(out, total->inlined_hits);
    else if (column->kind == COLUMN_INLINED)
        append(out, total->is_unsplit ? "included" : "-");
    else if (column->kind == COLUMN_ERRORS)
        append_unsigned(out, total->errors);
    else if (column->kind == COLUMN_SHARE)
        append_share(out, table, total);
    else if (column->kind == COLUMN_FUNCTION)
        append_function(out, total, colour);
    else if (column->kind == COLUMN_KEY)
        append_key_part(out, total, column->part);
    else
        append_amount(out, total, column->kind);
}

static size_t width_of_cell(GString *scratch, const struct table *table, const struct column *column,
                            const struct total *total)
{
    append_cell(g_string_truncate(scratch, 0), table, column, total, false);
    size_t width = 0;
    for (const char *at = scratch->str; *at; at = g_utf8_next_char(at))
        width += 1 + (*at & 0x80 && g_unichar_iswide(g_utf8_get_char(at)));
    return width;
}

static void add_column(struct table *table, GString *scratch, enum column_kind kind, size_t part)
{
    struct column column = {kind, part,
                            kind == COLUMN_CALLS     ? COUNT_WIDTH
                            : kind == COLUMN_INLINED ? COUNT_WIDTH - 2
                                                     : 0};
    for (size_t i = 0; i <= table->shown.count; i++) {
        size_t width = width_of_cell(scratch, table, &column, i ? table->shown.rows[i - 1] : NULL);
        column.width = MAX(column.width, MIN(width, WIDEST_ALIGNED));
    }
    if (table->column_count < MAX_COLUMNS)
        table->columns[table->column_count++] = column;
}

static void append_row(GString *out, GString *scratch, const struct table *table, const struct total *total)
{
    text_set_style(out, STYLE_BOLD, table->colour && !total);
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        size_t width = width_of_cell(scratch, table, column, total),
               padding = column->width - MIN(width, column->width);
        bool is_number = column->kind < COLUMN_FUNCTION;
        append_spaces(out, (i ? 2 : 0) + (is_number ? padding : 0));
        append_cell(out, table, column, total, table->colour);
        append_spaces(out, is_number || i + 1 == table->column_count ? 0 : padding);
    }
    text_set_style(out, STYLE_PLAIN, table->colour && !total);
    append(out, "\n");
}

static bool is_of_one_function(const struct totals_event *table)
{
    for (size_t i = 1; i < table->count; i++) {
        const struct total *first = table->rows[0], *row = table->rows[i];
        if (strcmp(row->function, first->function) != 0 || strcmp(row->module, first->module) != 0 ||
            g_strcmp0(row->condition, first->condition))
            return false;
    }
    return true;
}

static void append_title(GString *out, const struct total *model, bool names_function, bool colour)
{
    if (model->amount) {
        text_append_printable(out, model->amount, -1);
        append(out, names_function ? " of " : "");
    }
    if (names_function)
        append_function(out, model, colour);
    append(out, model->amount || names_function ? ":\n" : "");
}

static void append_columns(GString *out, struct table *table)
{
    g_autoptr(GString) scratch = g_string_new("");
    const struct total *model = table->shown.rows[0];
    bool has_inlined = false, has_errors = false, has_shares = table->whole && table->shown.count > 1;
    for (size_t i = 0; i < table->shown.count; i++) {
        has_inlined |= table->shown.rows[i]->inlined_sites > 0;
        has_errors |= table->shown.rows[i]->has_errors;
    }
    bool has_title = model->key_count && is_of_one_function(&table->shown);
    add_column(table, scratch, COLUMN_CALLS, 0);
    if (has_inlined)
        add_column(table, scratch, COLUMN_INLINED, 0);
    if (has_errors)
        add_column(table, scratch, COLUMN_ERRORS, 0);
    for (enum column_kind kind = COLUMN_SUM; model->amount && kind <= COLUMN_GREATEST; kind++) {
        add_column(table, scratch, kind, 0);
        if (kind == COLUMN_SUM && has_shares)
            add_column(table, scratch, COLUMN_SHARE, 0);
    }
    if (has_shares && !model->amount && model->key_count)
        add_column(table, scratch, COLUMN_SHARE, 0);
    if (!has_title)
        add_column(table, scratch, COLUMN_FUNCTION, 0);
    /* Scripts take the function of a plain count from the second column. */
    if (has_shares && !model->amount && !model->key_count)
        add_column(table, scratch, COLUMN_SHARE, 0);
    for (size_t part = 0; part < model->key_count; part++)
        add_column(table, scratch, COLUMN_KEY, part);
    append_title(out, model, has_title, table->colour);
    for (size_t i = 0; i <= table->shown.count; i++)
        append_row(out, scratch, table, i ? table->shown.rows[i - 1] : NULL);
}

static void append_histogram(GString *out, const struct table *table, const struct total *total)
{
    if (!total->is_duration) {
        text_append_printable(out, total->amount, -1);
        append(out, " of ");
    }
    append_function(out, total, table->colour);
    for (size_t part = 0; part < total->key_count; part++) {
        append(out, ", ");
        text_append_printable(out, total->key[part].name ?: "", -1);
        append(out, " = ");
        append_key_part(out, total, part);
    }
    g_string_append_printf(out, ": %" PRIu64 " call%s", total->count, total->count == 1 ? "" : "s");
    if (table->whole && table->shown.count > 1) {
        append(out, " (");
        append_share(out, table, total);
        append(out, ")");
    }
    append(out, "\n");
    histogram_append_text(out, total);
}

static void append_idle(GString *out, const struct total *const *rows, size_t count)
{
    g_string_append_printf(out, "%*d  %zu functions: ", COUNT_WIDTH, 0, count);
    for (size_t i = 0; i < MIN(count, LISTED_IDLE_FUNCTIONS); i++) {
        append(out, i ? ", " : "");
        text_append_printable(out, rows[i]->function, -1);
    }
    append(out, count > LISTED_IDLE_FUNCTIONS ? ", ...\n" : "\n");
}

void totals_append_text(GString *out, const struct totals_event *all, size_t limit, bool colour)
{
    struct totals_event called = *all;
    struct table table = {.colour = colour};
    bool has_negative = false;
    while (called.count && !called.rows[called.count - 1]->count)
        called.count--;
    /* A line of its own says more, and is no longer. */
    called.count += all->count - called.count == 1;
    for (size_t i = 0; i < called.count; i++) {
        table.whole += (double)total_size(called.rows[i]);
        has_negative |= total_size(called.rows[i]) < 0;
    }
    table.whole = has_negative ? 0 : table.whole;
    auto_ptr(rows) spare = rows_create();
    table.shown = rows_limit(spare, &called, limit);
    bool has_histograms = all->count && all->rows[0]->is_histogram;
    if (!all->count)
        append(out, "no calls\n");
    else if (called.count && !has_histograms)
        append_columns(out, &table);
    for (size_t i = 0; has_histograms && i < table.shown.count; i++) {
        append_histogram(out, &table, table.shown.rows[i]);
        append(out, i + 1 < table.shown.count || called.count < all->count ? "\n" : "");
    }
    if (called.count < all->count)
        append_idle(out, all->rows + called.count, all->count - called.count);
}
