/* Runs bytecode against the current thread. */
#pragma once

#include "bpf/maps.h"

INLINE __u64 bytes_to_page_end(__u64 address)
{
    return CPU_PAGE_SIZE - address % CPU_PAGE_SIZE;
}

INLINE void load_word(struct scratch *scratch, const struct vm_op *op, bool sleepable)
{
    __u64 address = vm_top(&scratch->vm);
    __u64 size = at_most(op->operand, sizeof(__u64));
    scratch->word[0] = 0;
    if (!read_user(scratch->word, size, address, sleepable)) {
        size = at_most(bytes_to_page_end(address), sizeof(__u64));
        if (size >= op->operand || !read_user(scratch->word, size, address, sleepable))
            size = 0;
    }
    vm_loaded(&scratch->vm, op, scratch->word[0], size);
}

/* The string may end before the page that cannot be read. Returns as bpf_probe_read_user_str() does. */
INLINE long read_string_bringing_in(char *to, __u64 room, __u64 address)
{
    __u64 size = room;
    if (!read_user_bringing_in(to, size, address)) {
        size = at_most(bytes_to_page_end(address), VM_COPY_MAX);
        if (size >= room || !read_user_bringing_in(to, size, address))
            return -1;
    }
    to[size] = 0;
    long length = bpf_probe_read_kernel_str(to, size + 1, to);
    return size < room && length > (long)size ? -1 : length;
}

/* Returns the length with the NUL, or `size` if the string goes on, or 0. Writes up to two bytes more. */
INLINE __u64 read_string(char *to, __u64 size, __u64 address, bool sleepable)
{
    long length = bpf_probe_read_user_str(to, size + 1, (const void *)address);
    if (sleepable && length < 0)
        length = read_string_bringing_in(to, size + 1, address);
    /* Older kernels, 6.12 among them, leave the NUL of an empty string out of its length. */
    if (!length) {
        *to = 0;
        length = 1;
    }
    return length < 0 ? 0 : at_most(length, size);
}

INLINE void copy_into_event(struct scratch *scratch, const struct vm_op *op, bool sleepable)
{
    __u64 address = vm_pop(&scratch->vm);
    __u64 size = at_most(op->operand, VM_COPY_MAX);
    __u64 used = at_most(scratch->event.record.fetched_size, VM_FETCH_SIZE) & ~7ULL;
    struct vm_copy *copy = (struct vm_copy *)&scratch->event.fetched[used];
    if (used + sizeof(*copy) + size > VM_FETCH_SIZE)
        return;
    if (op->code == OP_COPY_STRING)
        size = read_string((char *)(copy + 1), size, address, sleepable);
    else if (!read_user(copy + 1, size, address, sleepable))
        size = 0;
    if (!size)
        return;
    *copy = (struct vm_copy){address, size};
    scratch->event.record.fetched_size += sizeof(*copy) + (size + 7 & ~7ULL);
}

INLINE long run_one_op(struct scratch *scratch, bool sleepable)
{
    struct vm *vm = &scratch->vm;
    __u32 index = scratch->program.start + vm->pc;
    const struct vm_op *op = bpf_map_lookup_elem(&code, &index);
    if (!op)
        return 1;
    enum vm_need need = vm_step(vm, &scratch->event.record.thread, op);
    if (need == VM_NEEDS_LOAD)
        load_word(scratch, op, sleepable);
    else if (need == VM_NEEDS_COPY)
        copy_into_event(scratch, op, sleepable);
    return vm->failure || vm->pc >= scratch->program.length ? 1 : 0;
}

static long run_one_op_sleepable(__u32 turn __attribute__((unused)), struct scratch **scratch)
{
    return run_one_op(*scratch, true);
}

static long run_one_op_atomic(__u32 turn __attribute__((unused)), struct scratch **scratch)
{
    return run_one_op(*scratch, false);
}

GLOBAL int run_sleepable(struct scratch *scratch)
{
    return scratch ? bpf_loop(VM_MAX_OPS, run_one_op_sleepable, &scratch, 0) : 0;
}

GLOBAL int run_atomic(struct scratch *scratch)
{
    return scratch ? bpf_loop(VM_MAX_OPS, run_one_op_atomic, &scratch, 0) : 0;
}

/* The result of a program; 1 for an empty one, and 0 for one that fails. */
INLINE __u64 run(struct scratch *scratch, const struct code_range *program, bool sleepable)
{
    scratch->vm.failure = VM_OK;
    if (!program->length)
        return 1;
    scratch->program = *program;
    vm_start(&scratch->vm);
    if (sleepable)
        run_sleepable(scratch);
    else
        run_atomic(scratch);
    return scratch->vm.failure ? 0 : vm_top(&scratch->vm);
}

/* The same for an expression of the user's, who is told how often it failed. */
INLINE __u64 evaluate(struct scratch *scratch, const struct code_range *program, bool sleepable)
{
    __u64 result = run(scratch, program, sleepable);
    if (scratch->vm.failure == VM_BAD_READ)
        count_trouble(COUNTER_CONDITION_BAD_READ);
    else if (scratch->vm.failure == VM_DIVISION_BY_ZERO)
        count_trouble(COUNTER_CONDITION_DIVISION);
    else if (scratch->vm.failure)
        count_trouble(COUNTER_CONDITION_UNAVAILABLE);
    return result;
}
