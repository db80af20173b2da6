/*
 * The blocks that are allocated and not yet freed. This table is the truth, and a record only brings a block's stack,
 * so no loss of records can make a leak of a block that was freed.
 */
#pragma once

#include "bpf/emit.h"

/* The last block that a thread was given, whether or not it was sampled. */
struct last_block {
    __u64 address, size, time_ns;
};

MAP(last_blocks, TASK_STORAGE, 0, int, struct last_block, BPF_F_NO_PREALLOC);

/*
 * Forgets the old block at the allocator's entry, since another thread can be given its address before this call
 * returns.
 */
INLINE void release_block(struct scratch *scratch)
{
    struct vm_saved *saved = &scratch->vm.saved;
    struct block_key key = {saved->slots[HEAP_OLD_BLOCK], scratch->event.record.thread.pid};
    const struct block *block = saved->valid >> HEAP_OLD_BLOCK & 1 ? bpf_map_lookup_elem(&blocks, &key) : NULL;
    saved->slots[HEAP_OLD_TIME] = block ? block->time_ns : 0;
    saved->slots[HEAP_OLD_WEIGHT] = block ? block->weight : 0;
    saved->slots[HEAP_ENTRY_PC] = scratch->event.record.thread.registers[REGISTER_PC];
    if (block)
        bpf_map_delete_elem(&blocks, &key);
}

/*
 * Whether the block is all or part of one that an inner allocator returned during this call, as under a wrapper of
 * malloc(). That one has been counted already.
 */
INLINE bool is_handed_on(const struct record *record, __u64 address, __u64 size)
{
    struct last_block *last =
        bpf_task_storage_get(&last_blocks, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!last)
        return false;
    if (last->time_ns >= record->time_ns - record->amount && address - last->address <= last->size)
        return true;
    *last = (struct last_block){address, size, record->time_ns};
    return false;
}

/* At the end of a call, whose duration is the record's amount. */
INLINE void take_block(struct scratch *scratch, const struct shared_state *shared)
{
    struct record *record = &scratch->event.record;
    const struct vm_saved *saved = &scratch->vm.saved;
    __u64 address = record->thread.registers[REGISTER_RESULT], size = saved->slots[HEAP_SIZE];
    if (saved->valid >> HEAP_PLACE & 1)
        address = (__u32)address ? 0 : peek_user(saved->slots[HEAP_PLACE]);
    struct block_key key = {address ?: saved->slots[HEAP_OLD_BLOCK], record->thread.pid};
    struct block block = {saved->slots[HEAP_OLD_TIME], saved->slots[HEAP_OLD_WEIGHT]};
    /* A realloc() that fails leaves the old block as it was. */
    if (!address && size && block.time_ns)
        bpf_map_update_elem(&blocks, &key, &block, BPF_ANY);
    if (!address || is_handed_on(record, address, size))
        return;
    __u64 period = shared->heap_period;
    if (size < period && ((__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % period >= size)
        return;
    block = (struct block){record->time_ns, size < period ? period : size};
    if (bpf_map_update_elem(&blocks, &key, &block, BPF_ANY)) {
        count_trouble(COUNTER_BLOCKS_FULL);
        return;
    }
    record->kind = RECORD_BLOCK;
    record->frame = address;
    record->return_address = saved->slots[HEAP_ENTRY_PC];
    measure_stack(scratch);
    try_to_emit(scratch);
}
