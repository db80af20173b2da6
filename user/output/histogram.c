#include "output/histogram.h"

#include <math.h>

#include "output/text.h"

enum {
    BAR_WIDTH = 40,
    DURATION_WIDTH = 8,
    COUNT_WIDTH = 11,
};

const struct percentile percentiles[PERCENTILE_COUNT] = {{"p50", 500}, {"p90", 900}, {"p99", 990}, {"max", 1000}};

static uint64_t timed_calls(const struct count_event *histogram)
{
    uint64_t total = 0;
    for (size_t i = 0; i < histogram->bucket_count; i++)
        total += histogram->buckets[i].count;
    return total;
}

uint64_t histogram_percentile_bound(const struct count_event *histogram, unsigned per_mille)
{
    uint64_t rank = (timed_calls(histogram) * per_mille + 999) / 1000, seen = 0;
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        seen += histogram->buckets[i].count;
        if (seen >= rank)
            return histogram->buckets[i].high_ns;
    }
    return 0;
}

static void append_bound(GString *out, uint64_t ns)
{
    size_t start = out->len;
    text_append_duration(out, ns);
    text_pad_left(out, start, DURATION_WIDTH);
}

static void append_bucket(GString *out, const struct histogram_bucket *bucket, uint64_t largest)
{
    append(out, "  ");
    append_bound(out, bucket->low_ns);
    append(out, " ..");
    append_bound(out, bucket->high_ns);
    size_t start = out->len;
    append_unsigned(out, bucket->count);
    text_pad_left(out, start, COUNT_WIDTH);
    int width = lround((double)bucket->count / largest * BAR_WIDTH);
    if (width)
        append(out, " ");
    while (width--)
        append(out, "#");
    append(out, "\n");
}

/* Buckets are finer than anyone wants to read, so a bar takes all those of one power of two. */
static void append_bars(GString *out, const struct count_event *histogram)
{
    uint64_t counts[64] = {0}, largest = 1;
    unsigned first = G_N_ELEMENTS(counts), last = 0;
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        unsigned power = 63 - __builtin_clzll(histogram->buckets[i].low_ns | 1);
        counts[power] += histogram->buckets[i].count;
        largest = MAX(largest, counts[power]);
        first = MIN(first, power);
        last = MAX(last, power);
    }
    for (unsigned power = first; power <= last && power < G_N_ELEMENTS(counts); power++) {
        uint64_t low_ns = UINT64_C(1) << power;
        append_bucket(out, &(struct histogram_bucket){power ? low_ns : 0, 2 * low_ns, counts[power]}, largest);
    }
}

void histogram_append_text(GString *out, const struct count_event *histogram)
{
    uint64_t calls = timed_calls(histogram);
    if (!calls)
        return;
    append(out, "  mean ");
    text_append_duration(out, histogram->total_ns / calls);
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        g_string_append_printf(out, ", %s < ", percentiles[i].name);
        text_append_duration(out, histogram_percentile_bound(histogram, percentiles[i].per_mille));
    }
    append(out, "\n");
    append_bars(out, histogram);
}
