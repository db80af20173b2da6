#include "output/totals_sums.h"

#include "events/rows.h"

enum {
    MAX_KINDS = 64
};

struct totals_sums {
    GPtrArray *tables; /* struct rows */
    uint64_t table_id;
    bool is_in_table;
    uint64_t time_ns, from_ns, to_ns;
};

struct totals_sums *totals_sums_create(void)
{
    struct totals_sums *sums = g_new(struct totals_sums, 1);
    *sums = (struct totals_sums){.tables = g_ptr_array_new_with_free_func((GDestroyNotify)rows_destroy)};
    return sums;
}

void totals_sums_destroy(struct totals_sums *sums)
{
    g_ptr_array_unref(sums->tables);
    g_free(sums);
}

bool totals_sums_is_new_table(const struct totals_sums *sums, const struct event *event)
{
    return !sums->is_in_table || event->totals.from_ns != sums->from_ns;
}

static struct rows *table_for(struct totals_sums *sums, const struct total *total)
{
    for (size_t i = 0; i < sums->tables->len; i++) {
        if (rows_suit(sums->tables->pdata[i], total))
            return sums->tables->pdata[i];
    }
    if (sums->tables->len == MAX_KINDS)
        return NULL;
    g_ptr_array_add(sums->tables, rows_create());
    return sums->tables->pdata[sums->tables->len - 1];
}

bool totals_sums_add(struct totals_sums *sums, const struct event *event, GError **error)
{
    sums->table_id += totals_sums_is_new_table(sums, event);
    sums->is_in_table = true;
    sums->time_ns = event->time_ns;
    sums->from_ns = event->totals.from_ns;
    sums->to_ns = event->totals.to_ns;
    for (size_t i = 0; i < event->totals.count; i++) {
        struct rows *table = table_for(sums, event->totals.rows[i]);
        if (!table)
            return fail(error, STATUS_USAGE, "the captures have more than %d kinds of totals; report fewer", MAX_KINDS);
        rows_merge(table, event->totals.rows[i], sums->table_id);
    }
    return true;
}

void totals_sums_end_stream(struct totals_sums *sums)
{
    sums->is_in_table = false;
}

bool totals_sums_write(struct totals_sums *sums, struct event_sink *sink, bool as_interval, GError **error)
{
    for (size_t i = 0; i < sums->tables->len; i++) {
        struct event event = {EVENT_TOTALS, sums->time_ns, .totals = rows_sorted(sums->tables->pdata[i])};
        event.totals.from_ns = as_interval ? sums->from_ns : 0;
        event.totals.to_ns = as_interval ? sums->to_ns : 0;
        if (!sink->write(sink, &event, error))
            return false;
    }
    g_ptr_array_set_size(sums->tables, 0);
    return true;
}
