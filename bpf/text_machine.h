/* The part of the bytecode machine that works on text: one piece at a time, which OP_TEXT has read into a buffer. */
#pragma once

#include "bpf/bytecode.h"

struct vm_text {
    __u32 length, is_cut;
    __u32 at;               /* how far a glob has matched */
    __u32 star_at, star_pc; /* where the last star's match ends, and the op after that star; or 0 */
    __u32 end_pc;           /* after the glob's last op; the header of a struct stored_text may overwrite this */
    __u64 words[VM_TEXT_SIZE / sizeof(__u64) + 2];
};

VM_INLINE __u8 vm_text_byte(const struct vm_text *text, __u32 index)
{
    return ((const __u8 *)text->words)[index & (VM_TEXT_SIZE - 1)];
}

VM_INLINE _Bool vm_byte_is_listed(__u8 byte, __u64 ranges)
{
    __u32 is_listed = 0;
    for (int i = 0; i < VM_GLOB_RANGES; i++, ranges >>= 16) {
        __u32 low = (__u8)ranges, high = (__u8)(ranges >> 8);
        is_listed |= ~((byte - low) | (high - byte)) >> 31;
    }
    return is_listed;
}

struct sip_state {
    __u64 a, b, c, d;
};

VM_INLINE __u64 sip_turn(__u64 word, int bits)
{
    return word << bits | word >> (64 - bits);
}

VM_INLINE void sip_round(struct sip_state *state)
{
    state->a += state->b;
    state->c += state->d;
    state->b = sip_turn(state->b, 13) ^ state->a;
    state->d = sip_turn(state->d, 16) ^ state->c;
    state->a = sip_turn(state->a, 32) + state->d;
    state->c += state->b;
    state->b = sip_turn(state->b, 17) ^ state->c;
    state->d = sip_turn(state->d, 21) ^ state->a;
    state->c = sip_turn(state->c, 32);
}

VM_INLINE void sip_take(struct sip_state *state, __u64 word)
{
    state->d ^= word;
    sip_round(state);
    state->a ^= word;
}

/* The rounds of SipHash-1-3 under a secret, since a target's clients choose its texts and could make two collide. */
VM_INLINE __u64 sip_hash(const __u64 *words, __u64 length, __u64 longest, __u32 is_cut, const __u64 secret[2])
{
    struct sip_state state = {secret[0] ^ 0x736f6d6570736575ULL, secret[1] ^ 0x646f72616e646f6dULL,
                              secret[0] ^ 0x6c7967656e657261ULL, secret[1] ^ 0x7465646279746573ULL};
    __u64 index = 0;
    for (; index < longest / sizeof(__u64) && index < length / sizeof(__u64); index++)
        sip_take(&state, words[index]);
    __u64 rest = words[index] & ((1ULL << length % sizeof(__u64) * 8) - 1);
    sip_take(&state, rest | (length % sizeof(__u64) * 2 + is_cut) << 56);
    state.c ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(&state);
    return state.a ^ state.b ^ state.c ^ state.d;
}

VM_INLINE __u64 vm_text_hash(const struct vm_text *text, const __u64 secret[2])
{
    return sip_hash(text->words, text->length, VM_KEY_TEXT_SIZE, text->is_cut, secret);
}
