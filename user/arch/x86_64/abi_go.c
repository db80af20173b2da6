/*
 * Go's convention since 1.17: each scalar part of a value takes the next register. If they do not all fit, the whole
 * value goes on the stack.
 */
#include "arch/abi.h"

enum {
    WORD = 8,
    VECTOR_ARGUMENTS = 15,
    MAX_VISITED_PARTS = 256,
};

static const unsigned integer_registers[] = {REGISTER_RAX, REGISTER_RBX, REGISTER_RCX, REGISTER_RDI, REGISTER_RSI,
                                             REGISTER_R8,  REGISTER_R9,  REGISTER_R10, REGISTER_R11};

struct assignment {
    struct abi_call call;
    struct piece pieces[G_N_ELEMENTS(integer_registers) + VECTOR_ARGUMENTS];
    size_t count, visited;
    struct arena *arena;
};

static bool assign(struct assignment *to, const struct type *type, uint64_t offset)
{
    struct abi_call *call = &to->call;
    to->visited++;
    call->is_lost |= to->visited > MAX_VISITED_PARTS || (type->kind == TYPE_OPAQUE && type->size != WORD);
    if (call->is_lost)
        return false;
    if (type->kind == TYPE_STRUCT) {
        for (size_t i = 0; i < type->count; i++) {
            if (!assign(to, type->members[i].type, offset + type->members[i].offset))
                return false;
        }
        return true;
    }
    if (type->kind == TYPE_ARRAY)
        return !type->count || (type->count == 1 && assign(to, type->target, offset));
    if (type->kind == TYPE_FLOAT && call->vectors < VECTOR_ARGUMENTS)
        to->pieces[to->count++] = (struct piece){PIECE_VECTOR, call->vectors++, offset, .size = type->size};
    else if (type->kind != TYPE_FLOAT && call->registers < G_N_ELEMENTS(integer_registers))
        to->pieces[to->count++] =
            piece_in_register(integer_registers[call->registers++], offset, type->size, to->arena);
    else
        return false;
    return true;
}

const struct location *abi_go_next_value(struct abi_call *call, const struct type *type, struct arena *arena)
{
    struct assignment assignment = {.call = *call, .arena = arena};
    if (type->size && assign(&assignment, type, 0)) {
        *call = assignment.call;
        return location_new(assignment.pieces, assignment.count, arena);
    }
    call->is_lost = assignment.call.is_lost || (type->kind == TYPE_OPAQUE && !type->size);
    return NULL;
}

const struct location *abi_go_argument_register(unsigned index, struct arena *arena)
{
    return abi_go_next_value(&(struct abi_call){.registers = index}, type_integer(WORD, true), arena);
}
