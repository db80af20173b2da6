#include "output/totals_json.h"

#include "output/histogram.h"
#include "output/json.h"

static void append_key(GString *out, const struct total *total)
{
    append(json_key(out, "key"), "[");
    for (size_t i = 0; i < total->key_count; i++) {
        append(out, i ? "," : "");
        if (total->is_other)
            json_append_string(out, OTHER_ROW_NAME);
        else
            json_append_value(out, &total->key[i]);
    }
    append(out, "]");
    json_append_cut_names(out, total->key, total->key_count, NULL, 0);
}

static void append_if_known(GString *out, bool is_known, __int128 number)
{
    if (is_known)
        append_wide(out, number);
    else
        append(out, "null");
}

static void append_histogram(GString *out, const struct total *histogram)
{
    const char *unit = histogram->is_duration ? "_ns" : "";
    bool has_buckets = histogram->bucket_count;
    if (histogram->is_duration)
        append_wide(json_key(out, "total_ns"), histogram->sum);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        g_string_append_printf(out, ",\"%s%s\":", percentiles[i].name, unit);
        append_if_known(out, has_buckets, histogram_percentile_bound(histogram, percentiles[i].per_mille));
    }
    if (histogram->is_duration)
        append_if_known(json_key(out, "max_ns"), has_buckets, histogram_percentile_bound(histogram, 1000));
    append(json_key(out, "buckets"), "[");
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        g_string_append_printf(out, "%s{\"low%s\":", i ? "," : "", unit);
        append_wide(out, histogram->buckets[i].low);
        append_wide(json_key(out, histogram->is_duration ? "high_ns" : "high"), histogram->buckets[i].high);
        append_unsigned(json_key(out, "count"), histogram->buckets[i].count);
        append(out, "}");
    }
    append(out, "]");
}

static void append_total(GString *out, const struct total *total)
{
    json_append_string(json_key(out, "module"), total->module);
    json_append_string(json_key(out, "function"), total->function);
    if (total->condition)
        json_append_string(json_key(out, "condition"), total->condition);
    if (total->until)
        json_append_string(json_key(out, "until"), total->until);
    if (total->key_count)
        append_key(out, total);
    if (total->is_other)
        append(json_key(out, "other"), "true");
    append_unsigned(json_key(out, "count"), total->count);
    if (total->has_errors)
        append_unsigned(json_key(out, "errors"), total->errors);
    append_unsigned(json_key(out, "inlined_sites"), total->inlined_sites);
    if (!total->is_histogram || total->inlined_sites) {
        append_if_known(json_key(out, "calls"), !total->is_unsplit, total->count - total->inlined_hits);
        append_if_known(json_key(out, "inlined_hits"), !total->is_unsplit, total->inlined_hits);
    }
    if (total->amount) {
        append_wide(json_key(out, "sum"), total->sum);
        append_if_known(json_key(out, "min"), total->has_extremes, total->least);
        append_if_known(json_key(out, "max"), total->has_extremes, total->greatest);
    }
    if (total->is_histogram)
        append_histogram(out, total);
}

void total_append_json(GString *out, const struct total *total, const struct totals_event *table)
{
    json_begin_event(out, total->is_histogram ? "histogram" : "count");
    append_total(out, total);
    if (table->to_ns) {
        append_unsigned(json_key(out, "from_ns"), table->from_ns);
        append_unsigned(json_key(out, "to_ns"), table->to_ns);
    }
    json_end_event(out);
}
