/*
 * The program that copies, at a probe, the memory that reading the variables will ask for. An event has limited
 * room, so the variables' own bytes come first, then what they point to, and last the strings inside those.
 */
#include "expr/reading.h"

enum {
    MAX_INNER_STRINGS = 8, /* in all variables together; the rest are unavailable */
    MAX_FETCH_OPS = VM_MAX_OPS / 4,
};

struct fetch {
    GArray *code;
    unsigned strings_left, values_left;
};

/* Each copy stands alone, so that one bad pointer costs only its own value. Near the length limit it is left out. */
static void end_copy(GArray *code, size_t try, enum vm_opcode opcode, size_t size)
{
    code_emit(code, opcode, size, 0);
    code_land(code, try);
    if (code->len > MAX_FETCH_OPS)
        g_array_set_size(code, try - 1);
}

/* The reader runs a piece's program again, so whatever that loads is copied too. */
static void copy_piece(GArray *code, const struct piece *piece)
{
    if ((piece->kind != PIECE_MEMORY && !program_inputs(piece->program).reads_memory) || piece->offset >= SHOWN_BYTES ||
        !piece->size)
        return;
    size_t try = code_leap(code, OP_TRY);
    for (const struct vm_op *op = piece->program.ops; op < piece->program.ops + piece->program.length; op++) {
        if (op->code == OP_LOAD) {
            code_emit(code, OP_PICK, 0, 0);
            code_emit(code, OP_COPY, op->operand, 0);
        }
        g_array_append_vals(code, op, 1);
    }
    end_copy(code, try, piece->kind == PIECE_MEMORY ? OP_COPY : OP_DROP, MIN(piece->size, SHOWN_BYTES - piece->offset));
}

static void copy_target(GArray *code, const struct location *location, uint64_t offset, enum vm_opcode opcode,
                        size_t size)
{
    size_t try = code_leap(code, OP_TRY);
    if (!size || !location_emit_load(location, offset, sizeof(uint64_t), code)) {
        g_array_set_size(code, try - 1);
        return;
    }
    /* A null pointer is common, and reading through it would cost a page fault. */
    code_emit(code, OP_PICK, 0, 0);
    code_op(code, OP_NOT);
    code_emit(code, OP_JUMP_IF_ZERO, 1, 0);
    code_op(code, OP_FAIL);
    end_copy(code, try, opcode, size);
}

static bool copy_if_string(GArray *code, const struct type *type, const struct location *location, uint64_t offset)
{
    bool is_c_string = type->kind == TYPE_POINTER && shows_string(type, REACH_STRINGS);
    if (is_c_string || type->is_text)
        copy_target(code, location, offset, is_c_string ? OP_COPY_STRING : OP_COPY, SHOWN_STRING + is_c_string);
    return is_c_string || type->is_text;
}

static void copy_inner_strings(struct fetch *fetch, const struct type *type, const struct location *location,
                               uint64_t offset)
{
    if (!fetch->strings_left || !fetch->values_left || offset + sizeof(uint64_t) > SHOWN_BYTES || type->is_union)
        return;
    fetch->values_left--;
    if (copy_if_string(fetch->code, type, location, offset))
        fetch->strings_left--;
    else if (type->kind == TYPE_STRUCT)
        for (size_t i = 0; i < type->count; i++)
            copy_inner_strings(fetch, type->members[i].type, location, offset + type->members[i].offset);
    else if (type->kind == TYPE_ARRAY && type->target->size >= sizeof(uint64_t))
        for (size_t i = 0; i < MIN(type->count, SHOWN_ELEMENTS); i++)
            copy_inner_strings(fetch, type->target, location, offset + i * type->target->size);
}

static bool points_to_object(const struct variable *variable)
{
    return variable->type->kind == TYPE_POINTER && shows_target(variable->type, REACH_OBJECTS);
}

static void copy_strings_within(struct fetch *fetch, const struct variable *variable)
{
    auto_arena arena = {0};
    g_autoptr(GArray) address = code_new();
    const struct type *type = variable->type;
    fetch->values_left = SHOWN_VALUES;
    if (type->kind >= TYPE_STRUCT && !type->is_text) {
        copy_inner_strings(fetch, type, variable->location, 0);
    } else if (points_to_object(variable) && location_emit_load(variable->location, 0, sizeof(uint64_t), address)) {
        type = type_target(type);
        copy_inner_strings(fetch, type, location_of_code(PIECE_MEMORY, address, type->size, &arena), 0);
    }
}

struct program values_compile_fetch(struct variables variables, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    struct fetch fetch = {code, .strings_left = MAX_INNER_STRINGS};
    for (size_t i = 0; i < variables.count; i++)
        for (size_t k = 0; variables.items[i].location && k < variables.items[i].location->count; k++)
            copy_piece(code, &variables.items[i].location->pieces[k]);
    for (size_t i = 0; i < variables.count; i++) {
        const struct variable *variable = &variables.items[i];
        if (variable->type && !copy_if_string(code, variable->type, variable->location, 0) &&
            points_to_object(variable))
            copy_target(code, variable->location, 0, OP_COPY, MIN(type_target(variable->type)->size, SHOWN_BYTES));
    }
    for (size_t i = 0; i < variables.count; i++)
        if (variables.items[i].type)
            copy_strings_within(&fetch, &variables.items[i]);
    return code_finish(code, arena);
}

struct program_inputs values_inputs(struct variables variables)
{
    auto_arena arena = {0};
    struct program_inputs inputs = program_inputs(values_compile_fetch(variables, &arena));
    for (size_t i = 0; i < variables.count; i++)
        for (size_t k = 0; variables.items[i].location && k < variables.items[i].location->count; k++)
            inputs.registers |= program_inputs(variables.items[i].location->pieces[k].program).registers;
    return inputs;
}
