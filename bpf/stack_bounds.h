/* Which part of the current thread's memory is its live stack. */
#pragma once

#include "bpf/arch/thread.h"

enum {
    STACK_CHUNK = 256,
    /* A coroutine's stack can lie anywhere in a huge heap, so less is copied where the top is not known. */
    FOREIGN_STACK_BYTES = 128 << 10,
    SMALL_STACK_BYTES = 32 << 10,
    USUAL_STACK_LIMIT = 8 << 20,
    SIGNAL_FRAME_SEARCH_BYTES = 16 << 10,
    MAX_VDSO_FRAMES = 4,
    FOREIGN_SEARCH_WORDS = 256,
    NEAR_MAPPING_BITS = 40,
    NEAR_CODE_BITS = 30,
};

static long note_mapping_end(struct task_struct *task __attribute__((unused)), struct vm_area_struct *mapping,
                             struct scratch **scratch)
{
    (*scratch)->limit = mapping->vm_end;
    (*scratch)->last_stack.low = mapping->vm_start;
    return 0;
}

/*
 * The top of the stack that holds `sp` if it is the thread's own, or 0. Leaves in scratch->limit how far the
 * mapping is known to go; or 0 if another thread has the mappings locked, and the answer is then a guess.
 * In a timer, looking for the mapping costs a second interrupt, so the usual cases do without.
 */
GLOBAL __u64 own_stack_top(struct scratch *scratch, __u64 sp)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!scratch)
        return 0;
    /* The main thread's stack ends at its arguments, and the kernel keeps other mappings far from it. */
    if (task->mm->start_stack - sp < USUAL_STACK_LIMIT)
        return scratch->limit = task->mm->start_stack + sizeof(__u64);
    __u64 top = thread_pointer(task);
    if (scratch->last_stack.thread_began_ns == task->start_time && scratch->last_stack.top == top &&
        sp >= scratch->last_stack.low && sp <= top)
        return scratch->limit = top;
    scratch->limit = scratch->last_stack.top = 0;
    bpf_find_vma(task, sp, note_mapping_end, &scratch, 0);
    __u64 reach = scratch->limit ? scratch->limit - sp : USUAL_STACK_LIMIT;
    if (task->mm->start_stack - sp < reach)
        return task->mm->start_stack + sizeof(__u64);
    /* glibc and musl put a thread's descriptor above its stack. */
    if (task->pid == task->tgid || top - sp >= reach)
        return 0;
    scratch->last_stack.thread_began_ns = task->start_time;
    scratch->last_stack.top = scratch->limit ? top : 0;
    return top;
}

INLINE bool is_surely_on_own_stack(struct scratch *scratch, __u64 sp)
{
    return own_stack_top(scratch, sp) && scratch->limit;
}

/* A goroutine's descriptor starts with the bounds of its stack. */
INLINE __u64 goroutine_stack_top(__u64 descriptor, __u64 sp)
{
    __u64 low = peek_user(descriptor), high = peek_user(descriptor + sizeof(__u64));
    __u64 size = high - low;
    return low && sp - low < size && !(size & (size - 1)) ? high : 0;
}

INLINE __u64 size_of_pieces(const struct record *record)
{
    return record->stack[PIECE_PRESENT].size + record->stack[PIECE_INTERRUPTED].size + record->stack[PIECE_OTHER].size;
}

INLINE void set_piece(struct record *record, struct stack_piece *piece, __u64 sp, __u64 top, __u64 most)
{
    piece->address = (sp - STACK_RED_ZONE) & -(__u64)STACK_CHUNK;
    piece->size = (top - piece->address + STACK_CHUNK - 1) & -(__u64)STACK_CHUNK;
    if (piece->size > most) {
        piece->size = most;
        record->flags |= RECORD_STACK_CUT;
    }
}

static long find_signal_frame(__u32 turn __attribute__((unused)), struct scratch **pointer)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct scratch *scratch = *pointer;
    __u64 at = scratch->cursor -= SIGNAL_FRAME_ALIGNMENT;
    if (peek_user(at) != task->sas_ss_sp || peek_user(at + SIGNAL_FRAME_STACK_SIZE) != task->sas_ss_size)
        return 0;
    scratch->word[0] = peek_user(at + SIGNAL_FRAME_SAVED_SP);
    scratch->word[1] = peek_user(at + SIGNAL_FRAME_SAVED_GOROUTINE);
    return 1;
}

INLINE __u64 peek_own(const void *memory __attribute__((unused)), __u64 address)
{
    return peek_user(address);
}

/*
 * Adds the thread's own stack, which has C's frames if C has called back into Go. Such a callback stores the thread's
 * earlier stack pointer where the saved one points. On a thread that C made, the earlier one may be the lower.
 */
INLINE void add_callback_piece(struct scratch *scratch)
{
    struct record *record = &scratch->event.record;
    __u64 sp = record->switches.thread_sp;
    __u64 top = peek_user(sp) - sp + USUAL_STACK_LIMIT < 2 * USUAL_STACK_LIMIT ? own_stack_top(scratch, sp) : 0;
    if (top && top - sp <= FOREIGN_STACK_BYTES)
        set_piece(record, &record->stack[PIECE_OTHER], sp, top, MAX_STACK_BYTES);
}

/* Adds the stack of a Go program's thread that `own_sp` is not on. Under a signal, that is the interrupted pointer. */
GLOBAL int add_goroutine_piece(struct scratch *scratch, __u64 own_sp)
{
    if (!scratch)
        return 0;
    struct record *record = &scratch->event.record;
    __u64 present = peek_user(record->thread.thread_pointer + PRESENT_GOROUTINE);
    /* A handler has a goroutine of its own. The one that it interrupted is found as from the thread's stack. */
    if (record->stack[PIECE_INTERRUPTED].size)
        present = peek_user(peek_user(present + GOROUTINE_THREAD) + THREAD_OWN_GOROUTINE);
    __u64 goroutine = running_goroutine(peek_own, NULL, present);
    if (!goroutine)
        return 0;
    find_stack_switches(peek_own, NULL, present, goroutine, &record->switches);
    __u64 low = peek_user(goroutine + GOROUTINE_STACK_LOW), size = peek_user(goroutine + GOROUTINE_STACK_HIGH) - low;
    if (own_sp - low < size) {
        record->switches.goroutine_sp = 0;
        add_callback_piece(scratch);
        return 0;
    }
    /*
     * Go calls the vDSO on the thread's stack without changing goroutines, so the frame pointers lead back to the
     * goroutine's stack.
     */
    __u64 sp = record->thread.registers[REGISTER_FP];
    for (int i = 0; i < MAX_VDSO_FRAMES && goroutine == present && sp - low >= size; i++)
        sp = peek_user(sp);
    if (goroutine != present)
        sp = record->switches.goroutine_sp;
    if (sp - low >= size && size <= SMALL_STACK_BYTES)
        sp = low + STACK_RED_ZONE;
    if (sp - low < size)
        set_piece(record, &record->stack[PIECE_OTHER], sp, low + size, MAX_STACK_BYTES);
    return 0;
}

/*
 * Whether `frame` begins a chain of two frames that are close together, and whose return addresses are not far apart.
 * It has to guess, since a timer's program can look up only one mapping.
 */
INLINE bool looks_like_frame(__u64 frame, __u64 sp)
{
    if (frame % sizeof(__u64) || (frame ^ sp) >> NEAR_MAPPING_BITS)
        return false;
    __u64 next = peek_user(frame);
    if (next - frame - 1 >= CPU_PAGE_SIZE)
        return false;
    __u64 first = peek_user(frame + sizeof(__u64)), second = peek_user(next + sizeof(__u64));
    return first >> NEAR_CODE_BITS && first - second + (1ULL << NEAR_CODE_BITS) < 2ULL << NEAR_CODE_BITS;
}

/*
 * Looks for the frame pointer of generated code that has called C, and leaves it in word[0]. It is still in its
 * register, or C has saved it on the stack.
 */
static long find_foreign_frame(__u32 turn, struct scratch **pointer)
{
    struct scratch *scratch = *pointer;
    const struct record *record = &scratch->event.record;
    __u64 frame = turn ? peek_user(record->thread.registers[REGISTER_SP] + (turn - 1) * sizeof(__u64))
                       : record->thread.registers[REGISTER_FP];
    if (frame - record->stack[PIECE_PRESENT].address < record->stack[PIECE_PRESENT].size ||
        !looks_like_frame(frame, record->thread.registers[REGISTER_SP]))
        return 0;
    scratch->word[0] = scratch->word[1] = frame;
    return 1;
}

/* Leaves the outermost frame in word[1]. */
static long follow_frame_pointer(__u32 turn __attribute__((unused)), struct scratch **pointer)
{
    struct scratch *scratch = *pointer;
    __u64 next = peek_user(scratch->word[1]);
    if (next <= scratch->word[1] || next - scratch->word[0] > FOREIGN_STACK_BYTES)
        return 1;
    scratch->word[1] = next;
    return 0;
}

/*
 * Adds the stack of generated code that has called C on the thread's stack. A wrong guess costs only its copy, since
 * the unwinder goes by the real frame pointer.
 */
GLOBAL int add_foreign_piece(struct scratch *scratch)
{
    if (!scratch)
        return 0;
    struct record *record = &scratch->event.record;
    struct scratch *pointer = scratch;
    scratch->word[0] = 0;
    bpf_loop(FOREIGN_SEARCH_WORDS, find_foreign_frame, &pointer, 0);
    if (!scratch->word[0])
        return 0;
    bpf_loop(FOREIGN_STACK_BYTES / (2 * sizeof(__u64)), follow_frame_pointer, &pointer, 0);
    set_piece(record, &record->stack[PIECE_OTHER], scratch->word[0], scratch->word[1] + 2 * sizeof(__u64),
              MAX_STACK_BYTES);
    return 0;
}

/* Fills in the record's stack pieces. */
GLOBAL int measure_stack(struct scratch *scratch)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (!scratch)
        return 0;
    struct record *record = &scratch->event.record;
    struct stack_piece *piece = &record->stack[PIECE_PRESENT];
    __u64 sp = record->thread.registers[REGISTER_SP], goroutine = record->thread.registers[REGISTER_GOROUTINE];
    record->flags |= RECORD_HAS_USER_STACK;
    if (sp - task->sas_ss_sp < task->sas_ss_size) {
        __u64 signal_top = task->sas_ss_sp + task->sas_ss_size;
        set_piece(record, piece++, sp, signal_top, FOREIGN_STACK_BYTES);
        scratch->cursor = signal_top & -(__u64)SIGNAL_FRAME_ALIGNMENT;
        scratch->word[0] = 0;
        struct scratch *pointer = scratch;
        bpf_loop(SIGNAL_FRAME_SEARCH_BYTES / SIGNAL_FRAME_ALIGNMENT, find_signal_frame, &pointer, 0);
        sp = scratch->word[0];
        goroutine = scratch->word[1];
        if (!sp)
            return 0;
    }
    __u64 top = own_stack_top(scratch, sp);
    /* Go keeps its thread pointer in the heap, and all that lies between would be copied. */
    if (!top || top - sp > SMALL_STACK_BYTES)
        top = goroutine_stack_top(goroutine, sp) ?: top;
    __u64 bound = scratch->limit ?: sp + USUAL_STACK_LIMIT;
    set_piece(record, piece, sp, top ?: bound, top ? MAX_STACK_BYTES : FOREIGN_STACK_BYTES);
    const struct shared_state *shared = get_state();
    if (shared && shared->has_go_targets && size_of_pieces(record) <= FOREIGN_STACK_BYTES)
        add_goroutine_piece(scratch, sp);
    if (shared && shared->has_foreign_stacks && top && size_of_pieces(record) == piece->size)
        add_foreign_piece(scratch);
    return 0;
}
