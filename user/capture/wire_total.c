#include "capture/wire_total.h"

#include "capture/wire_value.h"

struct capture_body total_to_wire(const struct total *total, const struct totals_event *table,
                                  struct interner *interner, struct arena *arena)
{
    struct capture_bucket *buckets = arena_new(arena, struct capture_bucket, total->bucket_count);
    for (size_t i = 0; i < total->bucket_count; i++)
        buckets[i] = (struct capture_bucket){total->buckets[i].low, total->buckets[i].high, total->buckets[i].count};
    struct capture_count *count = arena_new(arena, struct capture_count, 1);
    *count = (struct capture_count){
        .module = interner_string(interner, total->module),
        .function = interner_string(interner, total->function),
        .condition = interner_string(interner, total->condition),
        .count = total->count,
        .inlined_sites = total->inlined_sites,
        .inlined_hits = total->inlined_hits,
        .is_split = !total->is_unsplit,
        .is_histogram = total->is_histogram,
        .buckets = buckets,
        .buckets_count = total->bucket_count,
        .total_ns = total->sum,
        .has_extremes = total->has_extremes,
        .least = total->least,
        .greatest = total->greatest,
        .has_errors = total->has_errors,
        .errors = total->errors,
    };
    bool is_plain = total->is_histogram ? total->is_duration && !(total->sum >> 64) : !total->amount;
    if (is_plain && !total->key_count && !total->is_other && !total->until && !table->to_ns)
        return (struct capture_body){CAPTURE_BODY_COUNT, .count = count};
    struct capture_group *group = arena_new(arena, struct capture_group, 1);
    *group = (struct capture_group){
        .totals = count,
        .key = values_to_wire(total->key, total->key_count, arena),
        .key_count = total->key_count,
        .is_other = total->is_other,
        .amount = interner_string(interner, total->amount),
        .is_duration = total->is_duration,
        .has_negative = total->least < 0,
        .sum_high = (int64_t)(total->sum >> 64),
        .from_ns = table->from_ns,
        .to_ns = table->to_ns,
        .until = interner_string(interner, total->until),
    };
    return (struct capture_body){CAPTURE_BODY_GROUP, .group = group};
}

static __int128 widen(uint64_t word, const struct capture_group *group)
{
    return group->has_negative ? (__int128)(int64_t)word : word;
}

/* Only what a key can be. */
static const struct value *key_from_wire(const struct capture_group *group, struct arena *arena)
{
    struct value *key = (struct value *)values_from_wire(group->key, group->key_count, arena);
    for (size_t i = 0; i < group->key_count; i++)
        key[i].member_count = 0;
    return key;
}

struct totals_event total_from_wire(const struct capture_count *count, const struct capture_group *group,
                                    struct dictionary *dictionary, struct arena *arena)
{
    static const struct capture_group none;
    group = group ?: &none;
    struct histogram_bucket *buckets = arena_new(arena, struct histogram_bucket, count->buckets_count);
    for (size_t i = 0; i < count->buckets_count; i++) {
        const struct capture_bucket *bucket = &count->buckets[i];
        __int128 low = widen(bucket->low_ns, group);
        buckets[i] = (struct histogram_bucket){low, low + (bucket->high_ns - bucket->low_ns), bucket->count};
    }
    bool only_times = count->is_histogram && !group->amount;
    struct total *total = arena_new(arena, struct total, 1);
    *total = (struct total){
        .module = dictionary_string(dictionary, count->module),
        .function = dictionary_string(dictionary, count->function),
        .condition = dictionary_optional_string(dictionary, count->condition),
        .until = dictionary_optional_string(dictionary, group->until),
        .key = key_from_wire(group, arena),
        .key_count = group->key_count,
        .is_other = group->is_other,
        .count = count->count,
        .has_errors = count->has_errors,
        .errors = count->errors,
        .inlined_sites = count->inlined_sites,
        .inlined_hits = MIN(count->inlined_hits, count->count),
        .is_unsplit = count->inlined_sites && !count->is_split,
        .amount = only_times ? "duration" : dictionary_optional_string(dictionary, group->amount),
        .is_duration = only_times || group->is_duration,
        .is_histogram = count->is_histogram,
        .has_extremes = count->has_extremes,
        .sum = (__int128)((unsigned __int128)group->sum_high << 64 | count->total_ns),
        .least = widen(count->least, group),
        .greatest = widen(count->greatest, group),
        .buckets = buckets,
        .bucket_count = count->buckets_count,
    };
    return (struct totals_event){arena_copy(arena, &total, sizeof(struct total *)), 1, group->from_ns, group->to_ns};
}
