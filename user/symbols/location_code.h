/* Programs for the machine of bpf/bytecode.h, and how they are put together: in a GArray of struct vm_op. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "bpf/bytecode.h"

/* An empty one is a condition that always holds, a weight of 1, or nothing to copy. */
struct program {
    const struct vm_op *ops;
    size_t length;
};

static inline GArray *code_new(void)
{
    return g_array_new(false, false, sizeof(struct vm_op));
}

static inline void code_emit(GArray *code, enum vm_opcode opcode, uint32_t operand, uint64_t value)
{
    struct vm_op op = {opcode, operand, value};
    g_array_append_val(code, op);
}

static inline void code_op(GArray *code, enum vm_opcode opcode)
{
    code_emit(code, opcode, 0, 0);
}

/* Applies a binary operation to the top of the stack and a constant. */
static inline void code_apply(GArray *code, enum vm_opcode opcode, uint64_t constant)
{
    code_emit(code, OP_CONSTANT, 0, constant);
    code_op(code, opcode);
}

static inline void code_offset(GArray *code, uint64_t offset)
{
    if (offset)
        code_apply(code, OP_ADD, offset);
}

static inline void code_extend(GArray *code, unsigned bits, bool is_signed)
{
    if (bits < 64)
        code_emit(code, is_signed ? OP_SIGN_EXTEND : OP_ZERO_EXTEND, bits, 0);
}

/* Pops a word, and fails the program unless that is 0. */
static inline void code_fail_if(GArray *code)
{
    code_emit(code, OP_JUMP_IF_ZERO, 1, 0);
    code_op(code, OP_FAIL);
}

static inline void code_fail_unless(GArray *code)
{
    code_op(code, OP_NOT);
    code_fail_if(code);
}

static inline void code_append(GArray *code, struct program program)
{
    g_array_append_vals(code, program.ops, program.length);
}

/* Emits a jump or an OP_TRY, which reaches to where code_land() is called with the result. */
static inline size_t code_leap(GArray *code, enum vm_opcode opcode)
{
    code_op(code, opcode);
    return code->len;
}

static inline void code_land(GArray *code, size_t leap)
{
    g_array_index(code, struct vm_op, leap - 1).operand = code->len - leap;
}

/* Valid until the code changes. */
static inline struct program code_view(const GArray *code)
{
    return (struct program){(const struct vm_op *)(void *)code->data, code->len};
}

static inline struct program code_finish(const GArray *code, struct arena *arena)
{
    return (struct program){arena_copy(arena, code->data, code->len * sizeof(struct vm_op)), code->len};
}
