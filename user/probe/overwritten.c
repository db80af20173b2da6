#include "probe/overwritten.h"

struct program overwritten_fetch(const struct instruction *instruction, struct arena *arena)
{
    const struct instruction_operand *operand = &instruction->operand;
    if (!instruction->writes_operand || operand->is_thread_local || operand->size == 0)
        return (struct program){0};
    const struct vm_op zero = {.code = OP_CONSTANT};
    /* A file's own address is the program counter plus a distance. */
    const struct vm_op here = {OP_REGISTER, REGISTER_PC, -instruction->address};
    const struct vm_op base = {OP_REGISTER, operand->base, 0}, index = {OP_REGISTER, operand->index, 0};
    const struct vm_op ops[] = {
        operand->is_pc_relative ? here : (operand->base == NO_REGISTER ? zero : base),
        operand->index == NO_REGISTER ? zero : index,
        {.code = OP_CONSTANT, .value = operand->scale},
        {.code = OP_MULTIPLY},
        {.code = OP_ADD},
        {.code = OP_CONSTANT, .value = operand->displacement},
        {.code = OP_ADD},
        {.code = OP_COPY, .operand = operand->size},
    };
    return (struct program){arena_copy(arena, ops, sizeof ops), G_N_ELEMENTS(ops)};
}
