#include "probe/guard.h"

enum flag_bit {
    FLAG_CARRY = 0,
    FLAG_PARITY = 2,
    FLAG_ZERO = 6,
    FLAG_SIGN = 7,
    FLAG_OVERFLOW = 11,
};

static void emit(GArray *ops, enum vm_opcode code, uint32_t operand, uint64_t value)
{
    struct vm_op op = {code, operand, value};
    g_array_append_val(ops, op);
}

static void emit_with_constant(GArray *ops, enum vm_opcode code, uint64_t constant)
{
    emit(ops, OP_CONSTANT, 0, constant);
    emit(ops, code, 0, 0);
}

static struct program finish(GArray *ops, struct arena *arena)
{
    return (struct program){arena_copy(arena, ops->data, ops->len * sizeof(struct vm_op)), ops->len};
}

static void emit_flags(GArray *ops, uint64_t mask)
{
    emit(ops, OP_REGISTER, REGISTER_FLAGS, 0);
    emit_with_constant(ops, OP_AND, mask);
}

struct program guard_always(void)
{
    static const struct vm_op one = {OP_CONSTANT, 0, 1};
    return (struct program){&one, 1};
}

/* The tests come in pairs, of which the odd one is the opposite: o, b, e, be, s, p, l, le. */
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
    g_autoptr(GArray) ops = g_array_new(false, false, sizeof(struct vm_op));
    emit_flags(ops, tests[jump->branch_test / 2].any_of);
    if (tests[jump->branch_test / 2].or_less) {
        emit_flags(ops, 1 << FLAG_SIGN);
        emit_flags(ops, 1 << FLAG_OVERFLOW);
        emit_with_constant(ops, OP_SHIFT_RIGHT, FLAG_OVERFLOW - FLAG_SIGN);
        emit(ops, OP_XOR, 0, 0);
        emit(ops, OP_OR, 0, 0);
    }
    if (jump->branch_test % 2 == taken)
        emit(ops, OP_NOT, 0, 0);
    return finish(ops, arena);
}

static void emit_target(GArray *ops, const struct instruction *jump)
{
    const struct instruction_operand *operand = &jump->operand;
    if (operand->is_pc_relative)
        emit(ops, OP_REGISTER, REGISTER_PC, operand->displacement - jump->address);
    else if (operand->base == NO_REGISTER)
        emit(ops, OP_CONSTANT, 0, operand->displacement);
    else
        emit(ops, OP_REGISTER, operand->base, operand->displacement);
    if (operand->index != NO_REGISTER) {
        emit(ops, OP_REGISTER, operand->index, 0);
        emit_with_constant(ops, OP_MULTIPLY, operand->scale);
        emit(ops, OP_ADD, 0, 0);
    }
    if (operand->is_memory)
        emit(ops, OP_LOAD, sizeof(uint64_t), 0);
}

struct program guard_leaves(const struct instruction *jump, const struct span *spans, size_t count, struct arena *arena)
{
    g_autoptr(GArray) ops = g_array_new(false, false, sizeof(struct vm_op));
    emit_target(ops, jump);
    emit(ops, OP_CONSTANT, 0, 0);
    for (size_t i = 0; i < count; i++) {
        emit(ops, OP_PICK, 1, 0);
        emit(ops, OP_REGISTER, REGISTER_PC, spans[i].start - jump->address);
        emit(ops, OP_SUBTRACT, 0, 0);
        emit_with_constant(ops, OP_LESS, spans[i].end - spans[i].start);
        emit(ops, OP_OR, 0, 0);
    }
    emit(ops, OP_NOT, 0, 0);
    return finish(ops, arena);
}
