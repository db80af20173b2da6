/*
 * The bytecode of conditions, weights and variable locations: a stack machine over 64-bit words.
 * One interpreter (interpreter.h) runs it in BPF and in user space. Jumps go forward only, so a program ends
 * within its length. Its result is the top of the stack. A failed read, a division by zero or an unknown register
 * fails the program, unless OP_TRY has said where to go on.
 */
#pragma once

#include <linux/types.h>

enum {
    VM_STACK_DEPTH = 32,
    VM_MAX_OPS = 4096,
    VM_SAVED_SLOTS = 8,
    VM_COPY_MAX = 512,    /* bytes in one OP_COPY or OP_COPY_STRING */
    VM_FETCH_SIZE = 3072, /* bytes in all copies of one run, with their headers */
};

/* In the comments, `a` is below `b` on the stack. */
enum vm_opcode {
    OP_CONSTANT,       /* push value */
    OP_REGISTER,       /* push register `operand`, plus value. A module's address is REGISTER_PC plus a distance. */
    OP_THREAD_POINTER, /* push it, plus value */
    OP_PID,
    OP_TID,
    OP_COMM,     /* push word `operand` (0 or 1) of the thread's name, which is padded with zeros */
    OP_DURATION, /* push the nanoseconds since the call, at a return */
    OP_SAVED,    /* push slot `operand` as the call's entry saved it; fails if it did not */
    OP_PICK,     /* push the word `operand` below the top; 0 duplicates it */

    OP_LOAD,        /* address -> the `operand` bytes there (1 to 8), zero extended */
    OP_MATCH,       /* address -> whether the `operand` bytes there (1 to 8) are those of value. Bytes past a
                       difference need not be readable, so strings compare up to the end of a mapping. */
    OP_ZERO_EXTEND, /* from `operand` bits (1 to 64) */
    OP_SIGN_EXTEND,
    OP_NEGATE,
    OP_COMPLEMENT,
    OP_NOT,

    OP_ADD, /* a b -> a + b */
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_DIVIDE_SIGNED,
    OP_REMAINDER,
    OP_REMAINDER_SIGNED,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_SHIFT_LEFT, /* by b modulo 64 */
    OP_SHIFT_RIGHT,
    OP_SHIFT_RIGHT_SIGNED,
    OP_EQUAL,
    OP_LESS,
    OP_LESS_SIGNED,

    OP_SWAP,
    OP_DROP,
    OP_SAVE,         /* pop into slot `operand`, for the call's return */
    OP_JUMP,         /* skip `operand` ops */
    OP_JUMP_IF_ZERO, /* pop, and skip `operand` ops if it was zero */
    OP_TRY,          /* a failure in the next `operand` ops skips the rest of them and restores the stack's depth */
    OP_FAIL,
    OP_COPY,        /* pop an address, and copy `operand` bytes from it into the event */
    OP_COPY_STRING, /* the same, but only up to and including a NUL */
};

struct vm_op {
    __u32 code;
    __u32 operand;
    __u64 value;
};

/* Each copy in an event: this header, then `size` bytes, padded to 8. A copy that read nothing leaves no trace. */
struct vm_copy {
    __u64 address;
    __u64 size;
};

enum vm_failure {
    VM_OK,
    VM_BAD_READ,
    VM_DIVISION_BY_ZERO,
    VM_UNAVAILABLE,
};
