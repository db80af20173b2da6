#include "arch/guard.h"

enum flag_bit {
    FLAG_CARRY = 0,
    FLAG_PARITY = 2,
    FLAG_ZERO = 6,
    FLAG_SIGN = 7,
    FLAG_OVERFLOW = 11,
};

static void emit_flags(GArray *ops, uint64_t mask)
{
    code_emit(ops, OP_REGISTER, REGISTER_FLAGS, 0);
    code_apply(ops, OP_AND, mask);
}

struct program guard_always(void)
{
    static const struct vm_op one = {OP_CONSTANT, 0, 1};
    return (struct program){&one, 1};
}

/* x86 numbers its conditions in pairs: o, b, e, be, s, p, l and le, each followed by its opposite. */
struct program guard_taken(const struct instruction *jump, bool taken, struct arena *arena)
{
    static const struct {
        uint64_t any_of;
        bool or_less; /* the sign differs from the overflow */
    } tests[] = {
        {1 << FLAG_OVERFLOW, false},
        {1 << FLAG_CARRY, false},
        {1 << FLAG_ZERO, false},
        {1 << FLAG_CARRY | 1 << FLAG_ZERO, false},
        {1 << FLAG_SIGN, false},
        {1 << FLAG_PARITY, false},
        {0, true},
        {1 << FLAG_ZERO, true},
    };
    if (jump->flow != FLOW_BRANCH)
        return guard_always();
    g_autoptr(GArray) ops = code_new();
    emit_flags(ops, tests[jump->branch_test / 2].any_of);
    if (tests[jump->branch_test / 2].or_less) {
        emit_flags(ops, 1 << FLAG_SIGN);
        emit_flags(ops, 1 << FLAG_OVERFLOW);
        code_apply(ops, OP_SHIFT_RIGHT, FLAG_OVERFLOW - FLAG_SIGN);
        code_op(ops, OP_XOR);
        code_op(ops, OP_OR);
    }
    if (jump->branch_test % 2 == taken)
        code_op(ops, OP_NOT);
    return code_finish(ops, arena);
}

static void emit_target(GArray *ops, const struct instruction *jump)
{
    const struct instruction_operand *operand = &jump->operand;
    if (operand->is_pc_relative)
        code_emit(ops, OP_REGISTER, REGISTER_PC, operand->displacement - jump->address);
    else if (operand->base == NO_REGISTER)
        code_emit(ops, OP_CONSTANT, 0, operand->displacement);
    else
        code_emit(ops, OP_REGISTER, operand->base, operand->displacement);
    if (operand->index != NO_REGISTER) {
        code_emit(ops, OP_REGISTER, operand->index, 0);
        code_apply(ops, OP_MULTIPLY, operand->scale);
        code_op(ops, OP_ADD);
    }
    if (operand->is_memory)
        code_emit(ops, OP_LOAD, sizeof(uint64_t), 0);
}

/* Pushes whether the address on the stack is in one of the spans. */
static void emit_is_within(GArray *ops, uint64_t pc, const struct span *spans, size_t count)
{
    code_emit(ops, OP_CONSTANT, 0, 0);
    for (size_t i = 0; i < count; i++) {
        code_emit(ops, OP_PICK, 1, 0);
        code_emit(ops, OP_REGISTER, REGISTER_PC, spans[i].start - pc);
        code_op(ops, OP_SUBTRACT);
        code_apply(ops, OP_LESS, spans[i].end - spans[i].start);
        code_op(ops, OP_OR);
    }
}

struct program guard_leaves(const struct instruction *jump, const struct span *spans, size_t count, struct arena *arena)
{
    g_autoptr(GArray) ops = code_new();
    emit_target(ops, jump);
    emit_is_within(ops, jump->address, spans, count);
    code_op(ops, OP_NOT);
    return code_finish(ops, arena);
}

struct program guard_stays(const struct instruction *jump, uint64_t slot, const struct span *spans, size_t count,
                           struct arena *arena)
{
    g_autoptr(GArray) ops = code_new();
    code_append(ops, guard_taken(jump, true, arena));
    size_t not_taken = code_leap(ops, OP_JUMP_IF_ZERO);
    code_emit(ops, OP_REGISTER, REGISTER_PC, slot - jump->address);
    code_emit(ops, OP_LOAD, sizeof(uint64_t), 0);
    emit_is_within(ops, jump->address, spans, count);
    code_emit(ops, OP_JUMP, 1, 0);
    code_land(ops, not_taken);
    code_emit(ops, OP_CONSTANT, 0, 0);
    return code_finish(ops, arena);
}
