/* Adding a call to the totals of its key. See group_table.h. */
#pragma once

#include "bpf/emit.h"

enum {
    MAX_RAISE_ATTEMPTS = 16,
};

enum amount_flags {
    AMOUNT_IS_GIVEN = 1 << 0,
    AMOUNT_IS_SIGNED = 1 << 1,
    AMOUNT_HAS_HISTOGRAM = 1 << 2,
    AMOUNT_IS_OF_ERROR = 1 << 3,
    AMOUNT_NEEDS_GROUP = 1 << 4, /* only add to a group that exists, since the key's texts may not be stored yet */
};

GLOBAL __u64 hash_text(struct vm_text *text)
{
    const struct shared_state *shared = get_state();
    return text && shared ? vm_text_hash(text, shared->groups.secret) : 0;
}

/* The stored form is made in place, with its header just before the bytes. */
GLOBAL __u64 store_text(__u64 hash, int home)
{
    /* Linux 6.1 takes no key or value from behind a global function's pointer. */
    struct scratch *scratch = get_scratch(home);
    if (!scratch)
        return NO_ROOM_FOR_TEXT;
    struct vm_text *text = &scratch->vm.text;
    bool is_short = text->length <= SHORT_TEXT_SIZE;
    struct stored_text *stored = (void *)text->words - offsetof(struct stored_text, bytes);
    stored->length = text->length;
    stored->is_cut = text->is_cut;
    int result = is_short ? bpf_map_update_elem(&short_texts, &hash, stored, BPF_NOEXIST)
                          : bpf_map_update_elem(&long_texts, &hash, stored, BPF_NOEXIST);
    return result && result != -ERROR_EXISTS ? NO_ROOM_FOR_TEXT : hash;
}

/* Gives the word in a key for the text of the scratch memory. */
INLINE __u64 intern_text(struct scratch *scratch)
{
    struct vm_text *text = &scratch->vm.text;
    __u64 hash = hash_text(text);
    bool is_stored = text->length <= SHORT_TEXT_SIZE ? bpf_map_lookup_elem(&short_texts, &hash)
                                                     : bpf_map_lookup_elem(&long_texts, &hash);
    return is_stored ? hash : store_text(hash, scratch->home);
}

/*
 * Gives the word in a key for a caller or a cgroup. Only the engine can name those, and only while the process lives,
 * so each is sent to it when it is first seen.
 */
GLOBAL __u64 intern_name(struct scratch *scratch, __u32 kind, __u64 address)
{
    if (!scratch)
        return 0;
    struct vm_text *text = &scratch->vm.text;
    const struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    bool is_caller = kind == NAMED_CALLER;
    text->words[0] = is_caller ? address : bpf_get_current_cgroup_id();
    text->words[1] = is_caller ? memory->start_stack : 0;
    text->words[2] = is_caller ? memory->end_code : 0;
    text->length = 3 * sizeof(__u64);
    text->is_cut = true; /* no real text this short is cut, so none has the same hash */
    __u64 hash = hash_text(text);
    __u32 nothing = 0;
    if (bpf_map_lookup_elem(&named_keys, &hash))
        return hash;
    struct record *notice = bpf_ringbuf_reserve(&events, sizeof(*notice), 0);
    if (!notice)
        return NO_ROOM_FOR_TEXT;
    *notice = (struct record){.kind = RECORD_NEW_NAME, .flags = RECORD_RUNS_USER_CODE, .amount = hash};
    notice->time_ns = bpf_ktime_get_ns();
    notice->thread.pid = scratch->event.record.thread.pid;
    notice->return_address = is_caller ? address : 0;
    notice->cgroup = is_caller ? 0 : text->words[0];
    bpf_ringbuf_submit(notice, wake_flag(sizeof(*notice)));
    bpf_map_update_elem(&named_keys, &hash, &nothing, BPF_ANY);
    return hash;
}

/* The bucket is the value's leading bits, plus a step for each bit that was shifted away. */
GLOBAL __u32 bucket_of(__u64 value)
{
    __u32 shift = 0;
    for (__u32 step = 32; step; step /= 2) {
        if (value >> (shift + step) >= 1 << HISTOGRAM_STEP_BITS)
            shift += step;
    }
    return (shift << HISTOGRAM_STEP_BITS) + (value >> shift);
}

GLOBAL int add_to_histogram(__u32 group, __u32 bucket)
{
    struct shared_state *shared = get_state();
    struct histogram_key key = {group, bucket,
                                group < 2 * SHARDED_GROUPS ? bpf_get_smp_processor_id() % BUSY_SLOTS : 0};
    __u64 zero = 0, *cell = bpf_map_lookup_elem(&histograms, &key);
    if (!cell && shared) {
        if (!bpf_map_update_elem(&histograms, &key, &zero, BPF_NOEXIST) && !key.shard)
            __sync_fetch_and_add(&shared->groups.cell_count[group & 1], 1);
        cell = bpf_map_lookup_elem(&histograms, &key);
    }
    if (cell)
        __sync_fetch_and_add(cell, 1);
    else
        count_trouble(COUNTER_CELLS_FULL);
    return 0;
}

GLOBAL int raise_to(__u64 *extreme, __u64 value)
{
    for (int i = 0; extreme && i < MAX_RAISE_ATTEMPTS; i++) {
        __u64 seen = *(volatile __u64 *)extreme;
        if (seen >= value || __sync_val_compare_and_swap(extreme, seen, value) == seen)
            break;
    }
    return 0;
}

INLINE struct keyed_group *make_group(struct group_control *control, const struct group_key *key)
{
    __u32 epoch = key->epoch & 1;
    struct keyed_group fresh = {.number = __sync_fetch_and_add(&control->group_count[epoch], 1), .epoch = epoch};
    bpf_map_update_elem(&groups, key, &fresh, BPF_NOEXIST);
    return bpf_map_lookup_elem(&groups, key);
}

INLINE struct keyed_group *find_group(struct group_control *control, struct group_key *key, bool may_make)
{
    struct keyed_group *group = bpf_map_lookup_elem(&groups, key);
    if (group || !may_make)
        return group;
    __u32 epoch = key->epoch & 1;
    bool has_room = control->group_count[epoch] < MAX_GROUPS && control->cell_count[epoch] < MAX_HISTOGRAM_CELLS / 4;
    for (int i = 0; i < MAX_KEY_PARTS; i++)
        has_room &= key->parts[i] != NO_ROOM_FOR_TEXT;
    group = has_room || !key->known ? make_group(control, key) : NULL;
    if (group)
        return group;
    *key = (struct group_key){key->site, key->epoch, .is_other = true};
    return bpf_map_lookup_elem(&groups, key) ?: make_group(control, key);
}

/* The sum has 128 bits, so it cannot overflow. */
INLINE void add_amount(struct group_totals *totals, __u64 amount, bool is_signed)
{
    __u64 rank = value_rank(amount, is_signed), before = __sync_fetch_and_add(&totals->sum_low, amount);
    __s64 carry = (before + amount < before) - (is_signed && (__s64)amount < 0);
    if (carry)
        __sync_fetch_and_add(&totals->sum_high, carry);
    if (rank > totals->greatest)
        raise_to(&totals->greatest, rank);
    if (~rank > totals->least)
        raise_to(&totals->least, ~rank);
}

INLINE __u64 head_of(const struct group_key *key)
{
    return key->site | (__u64)key->epoch << 32 | (__u64)key->known << 40 | (__u64)key->is_other << 48;
}

INLINE volatile __u16 *shortcut_of(struct group_control *control, const struct group_key *key)
{
    __u64 hash = head_of(key);
#pragma unroll
    for (int i = 0; i < MAX_KEY_PARTS; i++)
        hash = (hash + key->parts[i]) * 0x9e3779b97f4a7c15ULL;
    return &control->shortcuts[hash >> (64 - SHORTCUT_BITS)];
}

INLINE bool is_hot_key(__u32 index, const struct group_key *key)
{
    const struct group_key *hot = bpf_map_lookup_elem(&hot_keys, &index);
    if (!hot)
        return false;
    __u64 difference = head_of(hot) ^ head_of(key);
#pragma unroll
    for (int i = 0; i < MAX_KEY_PARTS; i++)
        difference |= hot->parts[i] ^ key->parts[i];
    return !difference;
}

/* `*index` is that of the group's histogram. */
INLINE struct group_totals *find_totals(struct group_control *control, struct group_key *key, bool may_make,
                                        __u32 *index)
{
    volatile __u16 *shortcut = shortcut_of(control, key);
    *index = *shortcut - 1;
    if (is_hot_key(*index, key))
        return bpf_map_lookup_elem(&hot_totals, index);
    struct keyed_group *group = find_group(control, key, may_make);
    if (!group)
        return NULL;
    *index = group->number * 2 + group->epoch;
    struct group_key *hot = bpf_map_lookup_elem(&hot_keys, index);
    if (hot && !*shortcut && !key->is_other) {
        *hot = *key;
        barrier();
        *shortcut = *index + 1;
    }
    return bpf_map_lookup_elem(&hot_totals, index) ?: &group->totals;
}

INLINE bool add_in_present_epoch(struct group_control *control, struct group_key *key, __u64 amount, __u32 flags)
{
    key->epoch = *(volatile __u32 *)&control->epoch;
    __u32 index;
    struct group_totals *totals = find_totals(control, key, !(flags & AMOUNT_NEEDS_GROUP), &index);
    if (!totals)
        return false;
    __sync_fetch_and_add(&totals->count, 1);
    if (flags & AMOUNT_IS_OF_ERROR)
        __sync_fetch_and_add(&totals->errors, 1);
    if (flags & AMOUNT_IS_GIVEN)
        add_amount(totals, amount, flags & AMOUNT_IS_SIGNED);
    bool is_negative = (flags & AMOUNT_IS_SIGNED) && (__s64)amount < 0;
    if (flags & AMOUNT_HAS_HISTOGRAM)
        add_to_histogram(index, is_negative ? NEGATIVE_BUCKET + bucket_of(~amount) : bucket_of(amount));
    return true;
}

/*
 * `flags` are enum amount_flags. Returns whether the call was added. After the engine has switched epochs, it waits to
 * see each CPU's `busy` at 0 before it reads the old one.
 */
GLOBAL int add_to_group(const struct group_key *given, __u64 amount, __u32 flags)
{
    struct shared_state *shared = get_state();
    if (!given || !shared)
        return 0;
    struct group_key key = *given;
    struct group_control *control = &shared->groups;
    __u64 *busy = control->has_intervals ? &control->busy[bpf_get_smp_processor_id() % BUSY_SLOTS].count : NULL;
    /* Otherwise the compiler tests a flag in its place, and Linux 6.1 cannot see that the two go together. */
    barrier_var(busy);
    if (busy)
        __sync_fetch_and_add(busy, 1);
    bool is_added = add_in_present_epoch(control, &key, amount, flags);
    if (busy)
        __sync_fetch_and_add(busy, -1);
    if (!is_added && !(flags & AMOUNT_NEEDS_GROUP))
        count_trouble(COUNTER_NO_MEMORY);
    return is_added;
}

INLINE __u32 amount_flags_of(const struct site_entry *site, const struct probe_entry *probe)
{
    return (site->flags & SITE_HAS_AMOUNT ? AMOUNT_IS_GIVEN : 0) |
           (site->flags & SITE_SIGNED_AMOUNT ? AMOUNT_IS_SIGNED : 0) |
           (probe->action == ACTION_HISTOGRAM ? AMOUNT_HAS_HISTOGRAM : 0);
}
