#include "output/histogram.h"

#include <math.h>

#include "output/text.h"

enum {
    BAR_WIDTH = 40,
    BOUND_WIDTH = 8,
    COUNT_WIDTH = 11,
    BAR_OF_ZERO = 65, /* with a bar on either side for each length in bits */
    LARGEST_PLAIN_BOUND = 512,
};

const struct percentile percentiles[PERCENTILE_COUNT] = {{"p50", 500}, {"p90", 900}, {"p99", 990}};

void total_append_amount(GString *out, const struct total *total, __int128 amount)
{
    if (total->is_duration)
        text_append_duration(out, CLAMP(amount, 0, (__int128)UINT64_MAX));
    else
        append_wide(out, amount);
}

void total_append_mean(GString *out, const struct total *total)
{
    __int128 whole = total->sum / total->count;
    if (total->is_duration || whole <= -1000 || whole >= 1000 || !(total->sum % total->count))
        total_append_amount(out, total, whole);
    else
        g_string_append_printf(out, "%.1f", (double)total->sum / (double)total->count);
}

__int128 histogram_percentile_bound(const struct total *histogram, unsigned per_mille)
{
    unsigned __int128 all = 0, seen = 0;
    for (size_t i = 0; i < histogram->bucket_count; i++)
        all += histogram->buckets[i].count;
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        seen += histogram->buckets[i].count;
        if (seen * 1000 >= all * per_mille)
            return histogram->buckets[i].high;
    }
    return 0;
}

static int bar_of(__int128 value)
{
    uint64_t magnitude = value < 0 ? ~value : value;
    int bits = magnitude ? 64 - __builtin_clzll(magnitude) : 0;
    return value < 0 ? BAR_OF_ZERO - 1 - bits : BAR_OF_ZERO + bits;
}

static __int128 start_of_bar(int bar)
{
    if (bar < BAR_OF_ZERO)
        return -((__int128)1 << MAX(BAR_OF_ZERO - 1 - bar, 0));
    return ((__int128)1 << MAX(bar - BAR_OF_ZERO, 0)) / 2;
}

/* A bound is a power of two, so K, M and the others give it exactly. */
static void append_bound(GString *out, const struct total *histogram, __int128 bound)
{
    size_t start = out->len, unit = 0;
    for (; !histogram->is_duration && ABS(bound) > LARGEST_PLAIN_BOUND; unit++)
        bound /= 1024;
    total_append_amount(out, histogram, bound);
    append_bytes(out, &" KMGTPE"[unit], unit > 0);
    text_pad_left(out, start, BOUND_WIDTH);
}

static void append_bar(GString *out, const struct total *histogram, int bar, uint64_t count, uint64_t largest)
{
    append(out, "  ");
    append_bound(out, histogram, start_of_bar(bar));
    append(out, " ..");
    append_bound(out, histogram, start_of_bar(bar + 1));
    size_t start = out->len;
    append_unsigned(out, count);
    text_pad_left(out, start, COUNT_WIDTH);
    int width = lround((double)count / largest * BAR_WIDTH);
    if (width)
        append(out, " ");
    while (width--)
        append(out, "#");
    append(out, "\n");
}

/* Buckets are finer than anyone wants to read, so a bar takes all those of one power of two. */
static void append_bars(GString *out, const struct total *histogram)
{
    uint64_t counts[2 * BAR_OF_ZERO] = {0}, largest = 1;
    int first = G_N_ELEMENTS(counts), last = 0;
    for (size_t i = 0; i < histogram->bucket_count; i++) {
        int bar = bar_of(histogram->buckets[i].low);
        counts[bar] += histogram->buckets[i].count;
        largest = MAX(largest, counts[bar]);
        first = MIN(first, bar);
        last = MAX(last, bar);
    }
    for (int bar = first; bar <= last; bar++)
        append_bar(out, histogram, bar, counts[bar], largest);
}

void histogram_append_text(GString *out, const struct total *histogram)
{
    if (!histogram->count)
        return;
    append(out, "  mean ");
    total_append_mean(out, histogram);
    for (size_t i = 0; i < PERCENTILE_COUNT && histogram->bucket_count; i++) {
        g_string_append_printf(out, ", %s < ", percentiles[i].name);
        total_append_amount(out, histogram, histogram_percentile_bound(histogram, percentiles[i].per_mille));
    }
    append(out, histogram->has_extremes ? ", max " : ", max < ");
    total_append_amount(out, histogram,
                        histogram->has_extremes ? histogram->greatest : histogram_percentile_bound(histogram, 1000));
    append(out, "\n");
    append_bars(out, histogram);
}
