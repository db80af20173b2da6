/*
 * Totals by key, as BPF keeps them and the engine reads them. A group is one site's calls with one key. A key's parts
 * are words; text is stored once, under its hash, and the hash is the word.
 *
 * There are two epochs. BPF adds to the present one. At the end of an interval the engine switches BPF to the other,
 * and then reads and empties the old one.
 */
#pragma once

#include "bpf/bytecode.h"

enum {
    MAX_KEY_PARTS = 4,
    VALUE_SLOT = MAX_KEY_PARTS,    /* of the machine's kept words; those before it are the key */
    MAX_GROUPS = 1 << 17,          /* in an epoch. Further keys share their site's group of others */
    MAX_HISTOGRAM_CELLS = 1 << 19, /* in both epochs. With a quarter of them in use, no new key is taken */
    HOT_GROUPS = 1024,             /* an epoch's first groups have totals for each CPU, so CPUs share no write */
    SHARDED_GROUPS = 8,            /* and the very first have their histogram's cells once for each of BUSY_SLOTS */
    BUSY_SLOTS = 64,
    SHORTCUT_BITS = 12,
    SHORT_TEXT_SIZE = 68,     /* so that an entry takes 128 bytes of the kernel's */
    HISTOGRAM_STEP_BITS = 4,  /* sixteen buckets for each power of two */
    NEGATIVE_BUCKET = 1 << 15 /* added to the bucket of the value's complement */
};

/* In place of the hash of a text for which there was no room. */
#define NO_ROOM_FOR_TEXT 0x8000000000000001ULL

struct group_key {
    __u32 site; /* the entry's */
    __u8 epoch;
    __u8 known; /* a bit for each part that could be computed */
    __u16 is_other;
    __u64 parts[MAX_KEY_PARTS];
};

/* `greatest` holds a value_rank(), and `least` the complement of one. So both only grow, and 0 means no value yet. */
struct group_totals {
    __u64 count, errors;
    __u64 sum_low, sum_high;
    __u64 greatest, least;
};

struct keyed_group {
    struct group_totals totals;
    __u32 number; /* in its epoch */
    __u32 epoch;
};

struct histogram_key {
    __u32 group; /* its number times 2, plus its epoch */
    __u16 bucket, shard;
};

struct stored_text {
    __u16 length, is_cut;
    char bytes[VM_KEY_TEXT_SIZE];
};

struct group_control {
    __u32 epoch;
    __u32 has_intervals; /* only then is `busy` kept */
    __u64 secret[2];
    __u64 padding[5];
    __u64 group_count[2], cell_count[2];
    struct {
        __u64 count; /* of the threads that are adding to a group */
        __u64 padding[7];
    } busy[BUSY_SLOTS] __attribute__((aligned(64)));
    /*
     * By a cheap hash of its key, a hot group's index plus 1; or 0. The first to want a slot keeps it, so that CPUs do
     * not take turns at writing it. The engine clears these whenever it deletes groups.
     */
    __u16 shortcuts[1 << SHORTCUT_BITS];
};

/* An unsigned number that orders values as their type does. It is its own inverse. */
VM_INLINE __u64 value_rank(__u64 value, _Bool is_signed)
{
    return is_signed ? value ^ 1ULL << 63 : value;
}
