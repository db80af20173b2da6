/* One machine instruction: where control goes after it, what it changes, and whether a uprobe may sit on it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bpf/arch/registers.h"
#include "bpf/emulation.h"

enum {
    INSTRUCTION_MAX_LENGTH = 15,
    INSTRUCTION_TEXT_SIZE = 128,
    INSTRUCTION_LOCK_PREFIX = 0xf0,
    CALL_FRAME_DISTANCE = 8, /* from the stack pointer to the frame address, at an entry and at a return */
    NO_REGISTER = REGISTER_COUNT,
};

enum instruction_flow {
    FLOW_NEXT,
    FLOW_CALL,
    FLOW_RETURN,
    FLOW_JUMP,
    FLOW_BRANCH, /* a conditional jump */
    FLOW_SYSTEM_CALL,
    FLOW_TRAP, /* it raises a signal: int3, ud2, hlt */
};

/* What can be known without decoding the operands, which takes several times as long. */
struct instruction_outline {
    uint64_t address;
    uint64_t target; /* if is_direct */
    enum instruction_flow flow;
    uint8_t length;
    bool is_direct;
    bool is_nop; /* endbr64 too */
};

/* base + index * scale + displacement. An operand relative to the program counter has its address as displacement. */
struct instruction_operand {
    int64_t displacement;
    uint8_t base, index; /* enum cpu_register, or NO_REGISTER */
    uint8_t scale;
    uint16_t size;  /* of the access in bytes; 0 where only the address is taken */
    bool is_memory; /* otherwise it is the register `base`, or the constant `displacement` */
    bool is_pc_relative;
    bool is_thread_local;
};

struct instruction {
    uint64_t address;
    uint64_t target; /* if is_direct */
    enum instruction_flow flow;
    uint8_t length;
    bool is_direct;
    bool is_nop;
    bool is_landing_pad; /* endbr64 */
    bool is_push;
    bool is_table_jump; /* marked by the compiler as a jump within the function */
    bool pushes_flags;

    const char *refusal;       /* NULL if a uprobe may sit here; else a static string: "a system call" */
    bool is_emulated;          /* every supported kernel runs it without a single step */
    union emulation emulation; /* how BPF can do it in a newer kernel's place */

    register_set written_registers; /* a bit for each enum cpu_register, but for the program counter */
    uint32_t written_vectors;       /* a bit for each vector register among its operands */
    bool writes_stack;              /* through the stack pointer: a push, a call, a store to 8(%rsp) */
    bool writes_memory;             /* through anything else, the frame pointer included */
    bool writes_vector;             /* it writes a vector register, or any other that is not a general one */
    bool operand_may_fault;    /* its memory is not on the stack, nor at a fixed place in the binary or the thread */
    bool may_fault;            /* for any other reason: a division, a second memory operand */
    bool fills_register;       /* a mov or lea from its memory operand into a whole general register */
    bool copies_stack_pointer; /* to somewhere other than the frame pointer */
    bool loses_stack_pointer;  /* the stack pointer changes by an amount that is not stack_change */
    bool switches_stack;       /* the stack pointer is loaded from anything but the frame pointer */
    int32_t stack_change;

    /* Its memory operand; failing that, the register of an indirect jump or call, or the constant that it moves. */
    struct instruction_operand operand;
    bool reads_operand, writes_operand; /* if it is memory */
    int8_t branch_test;                 /* of a FLOW_BRANCH that tests the flags, for guard.h; else -1 */
};

/* Whether a probe here needs no single step. The kernels on which BPF can emulate skip every nop by themselves. */
static inline bool instruction_is_cheap(const struct instruction *instruction, bool has_emulation)
{
    return instruction->is_emulated ||
           (has_emulation && !instruction->refusal && (instruction->emulation.kind || instruction->is_nop));
}

/* Both fail if the bytes do not begin with a whole, valid instruction. */
bool instruction_outline(const uint8_t *bytes, size_t size, uint64_t address, struct instruction_outline *out);
bool instruction_decode(const uint8_t *bytes, size_t size, uint64_t address, struct instruction *out);

/* In AT&T's syntax. */
bool instruction_format(const uint8_t *bytes, size_t size, uint64_t address, char text[INSTRUCTION_TEXT_SIZE]);
