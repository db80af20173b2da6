/* Runs bytecode against the current thread. */
#pragma once

#include "bpf/groups.h"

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
        size = at_most(bytes_to_page_end(address), VM_TEXT_SIZE);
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
    long length = is_kernel_address(address) ? bpf_probe_read_kernel_str(to, size + 1, (const void *)address)
                                             : bpf_probe_read_user_str(to, size + 1, (const void *)address);
    if (sleepable && length < 0)
        length = read_string_bringing_in(to, size + 1, address);
    /* Older kernels, 6.12 among them, leave the NUL of an empty string out of its length. */
    if (!length) {
        *to = 0;
        length = 1;
    }
    return length < 0 ? 0 : at_most(length, size);
}

/* Where the next copy goes; NULL if the event has no room for it. */
INLINE struct vm_copy *next_copy(struct scratch *scratch, __u64 size)
{
    __u64 used = at_most(scratch->event.record.fetched_size, VM_FETCH_SIZE) & ~7ULL;
    return used + sizeof(struct vm_copy) + size > VM_FETCH_SIZE ? NULL
                                                                : (struct vm_copy *)&scratch->event.fetched[used];
}

INLINE void end_copy(struct scratch *scratch, struct vm_copy *copy, __u64 address, __u64 size)
{
    *copy = (struct vm_copy){address, size};
    scratch->event.record.fetched_size += sizeof(*copy) + (size + 7 & ~7ULL);
}

INLINE void copy_into_event(struct scratch *scratch, const struct vm_op *op, bool sleepable)
{
    __u64 size = op->code == OP_COPY_SOME ? at_most(vm_pop(&scratch->vm), op->operand) : op->operand;
    __u64 address = vm_pop(&scratch->vm);
    size = at_most(size, VM_COPY_MAX);
    struct vm_copy *copy = next_copy(scratch, size);
    if (!copy || !size)
        return;
    if (op->code == OP_COPY_STRING)
        size = read_string((char *)(copy + 1), size, address, sleepable);
    else if (!read_user(copy + 1, size, address, sleepable))
        size = 0;
    if (size)
        end_copy(scratch, copy, address, size);
}

INLINE void copy_word_into_event(struct scratch *scratch, __u32 slot)
{
    struct vm_copy *copy = next_copy(scratch, sizeof(__u64));
    if (!copy)
        return;
    *(__u64 *)(copy + 1) = vm_top(&scratch->vm);
    end_copy(scratch, copy, VM_KEPT_ADDRESS + slot * sizeof(__u64), sizeof(__u64));
}

INLINE bool read_c_text(struct vm_text *text, __u64 address, __u64 limit, bool sleepable)
{
    limit = at_most(limit, VM_TEXT_SIZE);
    __u64 size = read_string((char *)text->words, limit + 1, address, sleepable);
    text->is_cut = size > limit && ((const char *)text->words)[limit];
    text->length = size - 1;
    return size;
}

INLINE void read_text(struct vm *vm, const struct vm_op *op, bool sleepable)
{
    __u64 length = vm_pop(vm), address = vm_pop(vm), size = at_most(at_most(length, op->value), VM_TEXT_SIZE);
    struct vm_text *text = &vm->text;
    text->length = size;
    bool is_read =
        !size || (address && (op->operand == TEXT_ENDS_AT_NUL ? read_c_text(text, address, size, sleepable)
                                                              : read_user(text->words, size, address, sleepable)));
    text->is_cut = size < length && (op->operand != TEXT_ENDS_AT_NUL || text->is_cut);
    if (!is_read)
        vm_fail(vm, VM_BAD_READ);
}

GLOBAL int push_binding(struct scratch *scratch, __u32 slot, __u64 addend)
{
    if (!scratch)
        return 0;
    const struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    struct layout_key key = {memory->start_stack, memory->end_code};
    vm_push_binding(&scratch->vm, bpf_map_lookup_elem(&bindings, &key), slot, addend);
    return 0;
}

INLINE void run_host_op(struct scratch *scratch, const struct vm_op *op, bool sleepable)
{
    struct vm *vm = &scratch->vm;
    switch (op->code) {
    case OP_COPY_WORD:
        copy_word_into_event(scratch, op->operand);
        break;
    case OP_TEXT:
        read_text(vm, op, sleepable);
        break;
    case OP_TEXT_HASH:
        vm_push(vm, hash_text(&vm->text));
        break;
    case OP_INTERN_TEXT:
        vm_push(vm, intern_text(scratch));
        break;
    case OP_INTERN_NAME:
        vm_push(vm, intern_name(scratch, op->operand, vm_pop(vm)));
        break;
    case OP_BINDING:
        push_binding(scratch, op->operand, op->value);
        break;
    default:
        copy_into_event(scratch, op, sleepable);
    }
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
    else if (need == VM_NEEDS_HOST)
        run_host_op(scratch, op, sleepable);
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
    return scratch ? bpf_loop(VM_MAX_STEPS, run_one_op_sleepable, &scratch, 0) : 0;
}

GLOBAL int run_atomic(struct scratch *scratch)
{
    return scratch ? bpf_loop(VM_MAX_STEPS, run_one_op_atomic, &scratch, 0) : 0;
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
    if (!scratch->vm.failure && scratch->vm.pc < scratch->program.length)
        scratch->vm.failure = VM_UNAVAILABLE;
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
