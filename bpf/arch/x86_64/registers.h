/* The general registers in DWARF's numbering, then the flags. */
#pragma once

enum cpu_register {
    REGISTER_RAX,
    REGISTER_RDX,
    REGISTER_RCX,
    REGISTER_RBX,
    REGISTER_RSI,
    REGISTER_RDI,
    REGISTER_RBP,
    REGISTER_RSP,
    REGISTER_R8,
    REGISTER_R9,
    REGISTER_R10,
    REGISTER_R11,
    REGISTER_R12,
    REGISTER_R13,
    REGISTER_R14,
    REGISTER_R15,
    REGISTER_RIP,
    REGISTER_FLAGS,
    REGISTER_COUNT,

    REGISTER_PC = REGISTER_RIP,
    REGISTER_SP = REGISTER_RSP,
    REGISTER_FP = REGISTER_RBP,
    REGISTER_ARGUMENT = REGISTER_RDI, /* the first */
    REGISTER_RESULT = REGISTER_RAX,
    REGISTER_SECOND_RESULT = REGISTER_RDX,
    REGISTER_GOROUTINE = REGISTER_R14,
    REGISTER_V8_BYTECODE = REGISTER_R12, /* in V8's interpreter, as is the next */
    REGISTER_V8_OFFSET = REGISTER_R9,
    REGISTER_SYSTEM_CALL = REGISTER_RAX, /* its number, just before it is made */
};

enum {
    VECTOR_REGISTER_COUNT = 16,
    VECTOR_REGISTER_SIZE = 16,
    STACK_RED_ZONE = 128,
    CPU_PAGE_SIZE = 4096,       /* the smallest; a kernel's may be larger */
    RETURN_ADDRESS_OFFSET = -8, /* where a call leaves it, from the canonical frame address */
    PRESERVED_COUNT = 6,        /* of the registers that a function keeps for its caller */
    BREAKPOINT_BYTE = 0xcc,
    HARDWARE_BREAKPOINT_SLOTS = 4,
};

#define CPU_NAME "x86-64"
