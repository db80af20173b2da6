/* Sends the record in the scratch memory, with the stack pieces that it names, to the event ring. */
#pragma once

#include "bpf/trails.h"

struct emission {
    struct bpf_dynptr reservation;
    struct scratch *scratch;
};

/* Waking the engine costs the target more than the probe does, so that happens only as the ring passes a level. */
INLINE __u64 wake_flag(__u64 size)
{
    __u64 filled = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA);
    return filled < wake_level && filled + size + BPF_RINGBUF_HDR_SZ >= wake_level ? BPF_RB_FORCE_WAKEUP
                                                                                   : BPF_RB_NO_WAKEUP;
}

INLINE __u64 size_with_fetched(const struct fetched_record *event)
{
    return sizeof(event->record) + at_most(event->record.fetched_size, VM_FETCH_SIZE);
}

INLINE void emit_without_stack(struct fetched_record *event)
{
    __u64 size = size_with_fetched(event);
    if (bpf_ringbuf_output(&events, event, size, wake_flag(size)))
        count_trouble(COUNTER_RING_FULL);
}

/* A page that cannot be read comes out as zeros. */
INLINE long copy_chunk(struct emission *emission, const __u32 size)
{
    struct scratch *scratch = emission->scratch;
    void *to = bpf_dynptr_data(&emission->reservation, scratch->offset, size);
    if (!to)
        return 1;
    bpf_probe_read_user(to, size, (const void *)scratch->cursor);
    scratch->cursor += size;
    scratch->offset += size;
    return 0;
}

static long copy_next_chunk(__u32 turn __attribute__((unused)), struct emission *emission)
{
    __u64 at = emission->scratch->cursor, left = emission->scratch->limit - at;
    if (!left)
        return 1;
    if (at % CPU_PAGE_SIZE == 0 && left >= CPU_PAGE_SIZE)
        return copy_chunk(emission, CPU_PAGE_SIZE);
    if (at % CPU_PAGE_SIZE + 4 * STACK_CHUNK <= CPU_PAGE_SIZE && left >= 4 * STACK_CHUNK)
        return copy_chunk(emission, 4 * STACK_CHUNK);
    return copy_chunk(emission, STACK_CHUNK);
}

INLINE void copy_piece(struct emission *emission, const struct stack_piece *piece)
{
    emission->scratch->cursor = piece->address;
    emission->scratch->limit = piece->address + piece->size;
    bpf_loop(MAX_STACK_BYTES / STACK_CHUNK + 1, copy_next_chunk, emission, 0);
}

/* A uretprobe, snag's or another tool's, has swapped a return address for the kernel's trampoline. */
static long restore_return_address(__u32 turn __attribute__((unused)), struct emission *emission)
{
    struct scratch *scratch = emission->scratch;
    struct return_instance *pending = (struct return_instance *)scratch->cursor;
    if (!pending)
        return 1;
    const struct stack_piece *piece = &scratch->event.record.stack[PIECE_PRESENT];
    __u64 slot = BPF_CORE_READ(pending, stack), original = BPF_CORE_READ(pending, orig_ret_vaddr);
    if (slot - piece->address < piece->size && peek_user(slot) == scratch->limit)
        bpf_dynptr_write(&emission->reservation, scratch->offset + slot - piece->address, &original, sizeof(original),
                         0);
    scratch->cursor = (__u64)BPF_CORE_READ(pending, next);
    return 0;
}

/* `slot` is that of the record's trail, or TRAIL_SLOTS for none. False if the ring is full. */
GLOBAL int emit_with_trail(struct scratch *scratch, __u32 slot)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!scratch)
        return 0;
    struct record *record = &scratch->event.record;
    record->cgroup = bpf_get_current_cgroup_id();
    __u64 head_size = size_with_fetched(&scratch->event);
    __u64 kernel_size = at_most(record->kernel_depth, MAX_KERNEL_FRAMES) * sizeof(__u64);
    __u64 trail_size = at_most(record->trail_length, MAX_TRAIL_STEPS) * sizeof(struct trail_step);
    __u64 size = head_size + kernel_size + size_of_pieces(record) + trail_size;
    struct trail *trail = may_have_trails ? trail_at(slot) : NULL;
    __u64 wake = wake_flag(size);

    struct emission emission = {.scratch = scratch};
    if (bpf_ringbuf_reserve_dynptr(&events, size, 0, &emission.reservation)) {
        bpf_ringbuf_discard_dynptr(&emission.reservation, BPF_RB_NO_WAKEUP);
        return false;
    }
    bpf_dynptr_write(&emission.reservation, 0, &scratch->event, head_size, 0);
    if (record->kernel_depth)
        bpf_dynptr_write(&emission.reservation, head_size, scratch->kernel_frames, kernel_size, 0);
    if (trail)
        bpf_dynptr_write(&emission.reservation, size - trail_size, trail->steps, trail_size, 0);
    if (record->flags & RECORD_HAS_USER_STACK) {
        scratch->offset = head_size + kernel_size;
        copy_piece(&emission, &record->stack[PIECE_PRESENT]);
        copy_piece(&emission, &record->stack[PIECE_INTERRUPTED]);
        copy_piece(&emission, &record->stack[PIECE_OTHER]);
        scratch->offset = head_size + kernel_size;
        scratch->cursor = (__u64)BPF_CORE_READ(task, utask, return_instances);
        scratch->limit = task->mm->uprobes_state.xol_area->vaddr;
        bpf_loop(MAX_URETPROBE_DEPTH, restore_return_address, &emission, 0);
    }
    bpf_ringbuf_submit_dynptr(&emission.reservation, wake);
    return true;
}

/* False if the ring is full. */
INLINE bool try_to_emit(struct scratch *scratch)
{
    if (!may_have_trails || !(scratch->event.record.flags & RECORD_HAS_USER_STACK))
        return emit_with_trail(scratch, TRAIL_SLOTS);
    __u32 slot = walk_trail(scratch);
    bool is_sent = emit_with_trail(scratch, slot);
    struct trail *trail = trail_at(slot);
    if (trail)
        trail->is_taken = false;
    return is_sent;
}

INLINE void emit(struct scratch *scratch)
{
    if (!try_to_emit(scratch))
        count_trouble(COUNTER_RING_FULL);
}

/* There is none in a kernel thread, late in an exit, or in an exec that has dropped the old program. */
INLINE bool has_user_stack(struct task_struct *task)
{
    return !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING)) && task->mm->start_code;
}

/* A sample of wherever the thread is, in the kernel or not. */
INLINE void begin_sample(void *context, struct scratch *scratch, enum record_kind kind, struct ids ids)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct record *record = &scratch->event.record;
    begin_record(record, kind, ids);
    record->time_ns = bpf_ktime_get_ns();
    record->amount = system_call_number(user_registers());
    long size = bpf_get_stack(context, scratch->kernel_frames, sizeof(scratch->kernel_frames), 0);
    record->kernel_depth = size > 0 ? (__u64)size / sizeof(__u64) : 0;
    if (has_user_stack(task)) {
        __u64 *registers = record->thread.registers;
        if (!undo_uprobe_detour(registers, task) && record->kernel_depth && may_be_in_trap(registers, task))
            record->flags |= RECORD_MAYBE_IN_TRAP;
        measure_stack(scratch);
    }
}

INLINE void emit_sample(void *context, struct scratch *scratch, enum record_kind kind, struct ids ids)
{
    begin_reading_target(scratch);
    begin_sample(context, scratch, kind, ids);
    emit(scratch);
    end_reading_target(scratch);
}
