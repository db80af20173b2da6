/* The usual totals, whose key and amount are registers or strings that registers point to, without the interpreter. */
#pragma once

#include "bpf/hit.h"

INLINE __u64 quick_word(const __u64 *registers, struct quick_part part)
{
    __u64 word = registers[at_most(part.number, REGISTER_COUNT - 1)];
    __u32 unused_bits = part.unused_bits & 63;
    return part.is_signed ? (__u64)((__s64)(word << unused_bits) >> unused_bits) : word << unused_bits >> unused_bits;
}

/* Leaves the text's word in the key, unless it cannot be read. */
GLOBAL int take_quick_text(struct group_key *key, __u32 index, __u64 address)
{
    struct scratch *scratch = get_scratch(HOME_TASK);
    if (!key)
        return 0;
    if (scratch && address && read_c_text(&scratch->vm.text, address, VM_KEY_TEXT_SIZE, true))
        key->parts[at_most(index, MAX_KEY_PARTS - 1)] = intern_text(scratch);
    else
        key->known &= ~(1 << index);
    return 0;
}

INLINE void add_quickly(const struct pt_regs *context, const struct hit *hit, __u32 index)
{
    const struct site_entry *site = hit->site;
    __u64 registers[REGISTER_COUNT];
    copy_registers(registers, context);
    struct group_key key = {.site = index};
#pragma unroll
    for (int i = 0; i < QUICK_KEY_PARTS; i++) {
        struct quick_part part = site->quick_key[i];
        if (!part.is_used)
            break;
        __u64 word = quick_word(registers, part);
        key.known |= 1 << i;
        if (part.is_text)
            take_quick_text(&key, i, word);
        else
            key.parts[i] = word;
    }
    add_to_group(&key, quick_word(registers, site->quick_amount), amount_flags_of(site, hit->probe));
}
