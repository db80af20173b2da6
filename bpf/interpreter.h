/*
 * One step of the bytecode machine, written so that the BPF verifier accepts it and user space can run it too.
 * The caller supplies the loop and the memory: a step that needs bytes says so, and is finished by vm_loaded().
 */
#pragma once

#include "bpf/arch/registers.h"
#include "bpf/text_machine.h"

struct vm_saved {
    __u64 slots[VM_SAVED_SLOTS];
    __u64 valid;
};

struct vm_arguments {
    __u64 slots[VM_ARGUMENT_SLOTS];
    __u64 valid;
};

/* What a program can ask about the thread. */
struct vm_thread {
    __u64 registers[REGISTER_COUNT];
    __u64 thread_pointer;
    __u64 comm[2];
    __u32 pid, tid;
};

struct vm {
    __u64 stack[VM_STACK_DEPTH];
    struct vm_saved saved;
    struct vm_arguments arguments;
    __u64 duration;
    register_set unknown_registers;
    __u32 pc, depth;
    __u32 try_end, try_depth;
    __u32 failure;
    struct {
        __u64 valid;
        __u64 slots[VM_KEPT_SLOTS];
    } kept;
    struct vm_text text; /* this and the kept slots come last, since they need not be cleared */
};

enum vm_need {
    VM_NEEDS_NOTHING,
    VM_NEEDS_LOAD, /* read op->operand bytes at vm_top(), then call vm_loaded() */
    VM_NEEDS_HOST, /* the caller does the whole op */
};

VM_INLINE void vm_start(struct vm *vm)
{
    vm->pc = vm->depth = vm->try_end = 0;
    vm->kept.valid = 0;
    vm->failure = VM_OK;
}

/* The bytecode's compilers keep within the stack. The mask only keeps a wrong program inside it too. */
VM_INLINE __u64 *vm_slot(struct vm *vm, __u32 below_top)
{
    return &vm->stack[(vm->depth - 1 - below_top) & (VM_STACK_DEPTH - 1)];
}

VM_INLINE __u64 vm_top(struct vm *vm)
{
    return *vm_slot(vm, 0);
}

VM_INLINE void vm_push(struct vm *vm, __u64 word)
{
    vm->depth++;
    *vm_slot(vm, 0) = word;
}

VM_INLINE __u64 vm_pop(struct vm *vm)
{
    __u64 word = vm_top(vm);
    vm->depth--;
    return word;
}

VM_INLINE void vm_fail(struct vm *vm, enum vm_failure failure)
{
    if (vm->pc > vm->try_end) {
        vm->failure = failure;
        return;
    }
    vm->pc = vm->try_end;
    vm->depth = vm->try_depth;
}

/* `word` holds the `got` bytes that could be read, and zeros above them. */
VM_INLINE void vm_loaded(struct vm *vm, const struct vm_op *op, __u64 word, __u32 got)
{
    __u64 mask = got >= 8 ? ~0ULL : (1ULL << got * 8) - 1;
    if (op->code == OP_MATCH && ((word ^ op->value) & mask))
        *vm_slot(vm, 0) = 0;
    else if (got < op->operand)
        vm_fail(vm, VM_BAD_READ);
    else
        *vm_slot(vm, 0) = op->code == OP_MATCH ? 1 : word;
}

/* `bindings` may be NULL. */
VM_INLINE void vm_push_binding(struct vm *vm, const struct vm_bindings *bindings, __u32 slot, __u64 addend)
{
    slot &= VM_BINDING_SLOTS - 1;
    if (bindings && (bindings->valid >> slot & 1))
        vm_push(vm, bindings->slots[slot] + addend);
    else
        vm_fail(vm, VM_UNAVAILABLE);
}

VM_INLINE __u64 vm_negate_if(__u64 word, __u64 sign_source)
{
    __u64 sign = (__u64)((__s64)sign_source >> 63);
    return (word ^ sign) - sign;
}

/* BPF has no signed division before its fourth instruction set, so that is done on magnitudes. */
VM_INLINE __u64 vm_binary(__u32 code, __u64 a, __u64 b)
{
    switch (code) {
    case OP_ADD:
        return a + b;
    case OP_SUBTRACT:
        return a - b;
    case OP_MULTIPLY:
        return a * b;
    case OP_DIVIDE:
        return a / b;
    case OP_DIVIDE_SIGNED:
        return vm_negate_if(vm_negate_if(a, a) / vm_negate_if(b, b), a ^ b);
    case OP_REMAINDER:
        return a % b;
    case OP_REMAINDER_SIGNED:
        return vm_negate_if(vm_negate_if(a, a) % vm_negate_if(b, b), a);
    case OP_AND:
        return a & b;
    case OP_OR:
        return a | b;
    case OP_XOR:
        return a ^ b;
    case OP_SHIFT_LEFT:
        return a << (b & 63);
    case OP_SHIFT_RIGHT:
        return a >> (b & 63);
    case OP_SHIFT_RIGHT_SIGNED:
        return (__u64)((__s64)a >> (b & 63));
    case OP_EQUAL:
        return a == b;
    case OP_LESS:
        return a < b;
    default:
        return (__s64)a < (__s64)b;
    }
}

VM_INLINE __u64 vm_unary(const struct vm_op *op, __u64 a)
{
    __u32 unused_bits = (64 - op->operand) & 63;
    switch (op->code) {
    case OP_ZERO_EXTEND:
        return a << unused_bits >> unused_bits;
    case OP_SIGN_EXTEND:
        return (__u64)((__s64)(a << unused_bits) >> unused_bits);
    case OP_NEGATE:
        return -a;
    case OP_COMPLEMENT:
        return ~a;
    default:
        return !a;
    }
}

VM_INLINE void vm_push_input(struct vm *vm, const struct vm_thread *thread, const struct vm_op *op)
{
    __u64 operand = op->operand;
    __u64 word = op->value;
    /* Keeps the compiler from checking one copy of the index and using another, which the verifier cannot follow. */
    __asm__ volatile("" : "+r"(operand));
    if (op->code == OP_REGISTER) {
        if (operand >= REGISTER_COUNT || (vm->unknown_registers >> operand & 1))
            return vm_fail(vm, VM_UNAVAILABLE);
        word += thread->registers[operand];
    } else if (op->code == OP_SAVED) {
        if (operand >= VM_SAVED_SLOTS || !(vm->saved.valid >> operand & 1))
            return vm_fail(vm, VM_BAD_READ);
        word += vm->saved.slots[operand];
    } else if (op->code == OP_KEPT) {
        if (operand >= VM_KEPT_SLOTS || !(vm->kept.valid >> operand & 1))
            return vm_fail(vm, VM_UNAVAILABLE);
        word = vm->kept.slots[operand];
    } else if (op->code == OP_ARGUMENT) {
        if (operand >= VM_ARGUMENT_SLOTS || !(vm->arguments.valid >> operand & 1))
            return vm_fail(vm, VM_UNAVAILABLE);
        word = vm->arguments.slots[operand];
    } else if (op->code == OP_TEXT_LENGTH) {
        if (vm->text.is_cut)
            return vm_fail(vm, VM_UNAVAILABLE);
        word = vm->text.length;
    } else if (op->code == OP_PICK) {
        word = *vm_slot(vm, operand);
    } else if (op->code == OP_COMM) {
        word = thread->comm[operand & 1];
    } else if (op->code == OP_THREAD_POINTER) {
        word += thread->thread_pointer;
    } else if (op->code == OP_DURATION) {
        word = vm->duration;
    } else if (op->code != OP_CONSTANT) {
        word = op->code == OP_PID ? thread->pid : thread->tid;
    }
    vm_push(vm, word);
}

VM_INLINE void vm_control(struct vm *vm, const struct vm_op *op)
{
    __u64 top = vm_top(vm);
    switch (op->code) {
    case OP_SWAP:
        *vm_slot(vm, 0) = *vm_slot(vm, 1);
        *vm_slot(vm, 1) = top;
        break;
    case OP_SAVE:
        vm->saved.slots[op->operand & (VM_SAVED_SLOTS - 1)] = vm_pop(vm);
        vm->saved.valid |= 1 << (op->operand & (VM_SAVED_SLOTS - 1));
        break;
    case OP_KEEP:
        vm->kept.slots[op->operand & (VM_KEPT_SLOTS - 1)] = vm_pop(vm);
        vm->kept.valid |= 1ULL << (op->operand & (VM_KEPT_SLOTS - 1));
        break;
    case OP_DROP:
        vm->depth--;
        break;
    case OP_JUMP_IF_ZERO:
        vm->pc += vm_pop(vm) ? 0 : op->operand;
        break;
    case OP_JUMP:
        vm->pc += op->operand;
        break;
    case OP_TRY:
        vm->try_end = vm->pc + op->operand;
        vm->try_depth = vm->depth;
        break;
    default:
        vm_fail(vm, VM_UNAVAILABLE);
    }
}

/* The last star takes one more byte, and what follows it is tried again. A cut text may match beyond the cut. */
VM_INLINE void vm_glob_back_off(struct vm *vm)
{
    struct vm_text *text = &vm->text;
    if (text->star_pc && text->star_at < text->length) {
        text->at = ++text->star_at;
        vm->pc = text->star_pc;
    } else if (text->is_cut && text->at >= text->length) {
        vm_fail(vm, VM_UNAVAILABLE);
    } else {
        *vm_slot(vm, 0) = 0;
        vm->pc = text->end_pc;
    }
}

VM_INLINE __u32 vm_bytes_before_nul(__u64 word)
{
    __u64 zeros = (word - 0x0101010101010101ULL) & ~word & 0x8080808080808080ULL;
    return (((zeros & -zeros) - 1) >> 7 & 0x0101010101010101ULL) * 0x0101010101010101ULL >> 56;
}

VM_INLINE void vm_text_op(struct vm *vm, const struct vm_thread *thread, const struct vm_op *op)
{
    struct vm_text *text = &vm->text;
    _Bool has_more = text->at < text->length;
    __u8 byte = vm_text_byte(text, text->at);
    switch (op->code) {
    case OP_COMM_TEXT:
        text->words[0] = thread->comm[0];
        text->words[1] = thread->comm[1];
        text->length = vm_bytes_before_nul(thread->comm[0]) + vm_bytes_before_nul(thread->comm[1]);
        text->is_cut = 0;
        break;
    case OP_GLOB:
        text->at = text->star_pc = 0;
        text->end_pc = vm->pc + op->operand;
        vm_push(vm, 1);
        break;
    case OP_GLOB_STAR:
        text->star_at = text->at;
        text->star_pc = vm->pc;
        break;
    case OP_GLOB_REST:
        has_more &= (byte & 0xc0) == 0x80;
        text->at += has_more;
        vm->pc -= has_more;
        break;
    case OP_GLOB_END:
        if (has_more || text->is_cut)
            vm_glob_back_off(vm);
        break;
    default:
        if (has_more && vm_byte_is_listed(byte, op->value) != (op->operand != 0))
            text->at++;
        else
            vm_glob_back_off(vm);
    }
}

/* Runs `op`, the one at vm->pc. The program has ended when vm->failure is set or vm->pc reaches its length. */
VM_INLINE enum vm_need vm_step(struct vm *vm, const struct vm_thread *thread, const struct vm_op *op)
{
    __u32 code = op->code;
    vm->pc++;
    if (code <= OP_PICK) {
        vm_push_input(vm, thread, op);
    } else if (code <= OP_MATCH) {
        return VM_NEEDS_LOAD;
    } else if (code <= OP_NOT) {
        *vm_slot(vm, 0) = vm_unary(op, vm_top(vm));
    } else if (code <= OP_LESS_SIGNED) {
        __u64 b = vm_pop(vm);
        if (!b && code >= OP_DIVIDE && code <= OP_REMAINDER_SIGNED)
            vm_fail(vm, VM_DIVISION_BY_ZERO);
        else
            *vm_slot(vm, 0) = vm_binary(code, vm_top(vm), b);
    } else if (code <= OP_FAIL) {
        vm_control(vm, op);
    } else if (code <= OP_GLOB_END) {
        vm_text_op(vm, thread, op);
    } else {
        return VM_NEEDS_HOST;
    }
    return VM_NEEDS_NOTHING;
}
