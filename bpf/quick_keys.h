/*
 * Adds up totals without the interpreter, in the usual case: the key and the amount are registers, or strings that
 * registers point to.
 */
#pragma once

#include "bpf/hit.h"

enum {
    QUICK_TEXT_WORDS = 8
};

INLINE __u64 quick_word(const __u64 *registers, struct quick_part part)
{
    __u64 word = registers[at_most(part.number, REGISTER_COUNT - 1)];
    __u32 unused_bits = part.unused_bits & 63;
    return part.is_signed ? (__u64)((__s64)(word << unused_bits) >> unused_bits) : word << unused_bits >> unused_bits;
}

/* The word of a text that is short and resident, without storing the text; otherwise NO_ROOM_FOR_TEXT. */
GLOBAL __u64 hash_quick_text(__u64 address)
{
    const struct shared_state *shared = get_state();
    __u64 words[QUICK_TEXT_WORDS] = {0};
    __u64 length = bpf_probe_read_user_str(words, sizeof words, (const void *)address) - 1;
    if (!shared || length >= sizeof words - 1)
        return NO_ROOM_FOR_TEXT;
    return sip_hash(words, length, sizeof words - 1, false, shared->groups.secret);
}

/* Leaves the text's word in the key, unless it cannot be read. */
GLOBAL int take_quick_text(struct group_key *key, __u32 index, __u64 address)
{
    struct scratch *scratch = get_scratch(HOME_TASK);
    if (!key)
        return 0;
    bool is_read = scratch && address && read_c_text(&scratch->vm.text, address, VM_KEY_TEXT_SIZE, true);
    key->parts[at_most(index, MAX_KEY_PARTS - 1)] = is_read ? intern_text(scratch) : 0;
    if (!is_read)
        key->known &= ~(1 << index);
    return 0;
}

INLINE void add_quickly(const struct pt_regs *context, const struct hit *hit, __u32 index)
{
    const struct site_entry *site = hit->site;
    __u64 registers[REGISTER_COUNT];
    copy_registers(registers, context);
    struct group_key key = {.site = index};
    bool has_text = false;
#pragma unroll
    for (int i = 0; i < QUICK_KEY_PARTS; i++) {
        struct quick_part part = site->quick_key[i];
        if (!part.is_used)
            break;
        __u64 word = quick_word(registers, part);
        key.known |= 1 << i;
        key.parts[i] = part.is_text ? hash_quick_text(word) : word;
        has_text |= part.is_text;
    }
    __u64 amount = quick_word(registers, site->quick_amount);
    __u32 flags = amount_flags_of(site, hit->probe);
    if (add_to_group(&key, amount, flags | (has_text ? AMOUNT_NEEDS_GROUP : 0)) || !has_text)
        return;
#pragma unroll
    for (int i = 0; i < QUICK_KEY_PARTS; i++) {
        if (site->quick_key[i].is_used && site->quick_key[i].is_text)
            take_quick_text(&key, i, quick_word(registers, site->quick_key[i]));
    }
    add_to_group(&key, amount, flags);
}
