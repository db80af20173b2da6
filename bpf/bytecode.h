/*
 * The bytecode of conditions, weights and variable locations: a stack machine over 64-bit words.
 * One interpreter (interpreter.h) runs it in BPF and in user space. Jumps go forward only, and only a glob goes back,
 * so a program ends within VM_MAX_STEPS. Its result is the top of the stack. A failed read, a division by zero or an
 * unknown register fails the program, unless OP_TRY has said where to go on.
 */
#pragma once

#include <linux/types.h>

enum {
    VM_STACK_DEPTH = 32,
    VM_MAX_OPS = 4096,
    VM_MAX_STEPS = 1 << 16,
    VM_SAVED_SLOTS = 8,
    VM_KEPT_SLOTS = 32,
    VM_ARGUMENT_SLOTS = 12,
    VM_BINDING_SLOTS = 8,
    VM_TEXT_SIZE = 1024,    /* bytes that a glob looks at */
    VM_KEY_TEXT_SIZE = 256, /* bytes that are hashed for a key */
    VM_GLOB_RANGES = 4,
    VM_COPY_MAX = 512,    /* bytes in one OP_COPY or OP_COPY_STRING */
    VM_FETCH_SIZE = 3072, /* bytes in all copies of one run, with their headers */
};

#define VM_INLINE static inline __attribute__((always_inline, unused))

/*
 * No memory is at this address. An event carries the kept words as copies from it onward, and the arguments after
 * those.
 */
#define VM_KEPT_ADDRESS 0x8000000000000000ULL
#define VM_ARGUMENT_ADDRESS(slot) (VM_KEPT_ADDRESS + (VM_KEPT_SLOTS + (slot)) * sizeof(__u64))

/* In the comments, `a` is below `b` on the stack. */
enum vm_opcode {
    OP_CONSTANT,       /* push value */
    OP_REGISTER,       /* push register `operand`, plus value. A module's address is REGISTER_PC plus a distance. */
    OP_THREAD_POINTER, /* push the thread pointer, plus value */
    OP_PID,
    OP_TID,
    OP_COMM,        /* push word `operand` (0 or 1) of the thread's name, which is padded with zeros */
    OP_DURATION,    /* push the nanoseconds since the call, at a return */
    OP_SAVED,       /* push slot `operand` as the call's entry saved it, plus value; fails if it did not */
    OP_KEPT,        /* push kept word `operand`; fails if there is none */
    OP_ARGUMENT,    /* push word `operand` of what the kernel says of the event; fails if there is none */
    OP_TEXT_LENGTH, /* push the text's length; fails if the text was cut */
    OP_PICK,        /* push the word `operand` below the top; 0 duplicates it */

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
    OP_KEEP,         /* pop into kept word `operand`: a part of a key, or a value to print */
    OP_FAIL,

    OP_COMM_TEXT, /* make the thread's name the text */
    OP_GLOB,      /* push 1, which the next `operand` ops replace by 0 unless they match the text */
    OP_GLOB_BYTE, /* match a byte in one of the ranges in value, which are byte pairs; with `operand`, in none */
    OP_GLOB_REST, /* match what remains of a UTF-8 character */
    OP_GLOB_STAR,
    OP_GLOB_END,

    /* The interpreter leaves these to its host, which is BPF or user space. */
    OP_BINDING,     /* push the process's binding `operand`, plus value */
    OP_TEXT,        /* address length -> nothing; at most `value` of those bytes become the text */
    OP_TEXT_HASH,   /* push the text's hash */
    OP_INTERN_TEXT, /* the same, and store the text under it */
    OP_INTERN_NAME, /* address -> a word, under which the engine learns the name of the enum named_kind `operand` */
    OP_COPY_WORD,   /* put the top of the stack into the event, as kept word `operand` */
    OP_COPY_SOME,   /* address length -> nothing; as OP_COPY, with `operand` as the limit */
    OP_COPY,        /* pop an address, and copy `operand` bytes from it into the event */
    OP_COPY_STRING, /* the same, but only up to and including a NUL */
};

/* The operand of OP_TEXT. */
enum text_end {
    TEXT_HAS_LENGTH,
    TEXT_ENDS_AT_NUL,
};

enum named_kind {
    NAMED_CALLER,
    NAMED_CGROUP,
};

/* What differs between processes that share a program: where errno is, and the biases of other modules. */
enum binding_slot {
    BINDING_ERRNO_SLOT,   /* the address of a word that has errno's offset from the thread pointer; or 0 */
    BINDING_ERRNO_OFFSET, /* to be added to that */
    BINDING_FIRST_MODULE,
};

struct vm_bindings {
    __u64 slots[VM_BINDING_SLOTS];
    __u64 valid;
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
