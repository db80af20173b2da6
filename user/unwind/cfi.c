#include "unwind/cfi.h"

#include <dwarf.h>
#include <stdlib.h>

enum {
    MOST_OPERATIONS = 64, /* in an expression; those of compilers and assembly have about ten */
    MOST_STEPS = 256,
    STACK_DEPTH = 16,
    BRANCH_SIZE = 3,
};

static bool as_saved_offset(struct cfi_expression expression, int16_t *offset)
{
    const Dwarf_Op *operations = expression.operations;
    if (expression.count != 2 || operations[0].atom != DW_OP_call_frame_cfa || operations[1].atom != DW_OP_plus_uconst)
        return false;
    *offset = operations[1].number;
    return *offset && *offset == (int64_t)operations[1].number;
}

static bool is_frame_address(struct cfi_expression expression)
{
    return !expression.count || (expression.count == 2 && expression.operations[0].atom == DW_OP_call_frame_cfa &&
                                 expression.operations[1].atom == DW_OP_stack_value);
}

/* Nearly every row that a compiler writes has this form. */
static bool as_offsets(const struct cfi_row *row, struct rule *rule)
{
    const Dwarf_Op *base = row->frame_address.operations;
    int16_t return_offset;
    if (row->is_signal_frame || row->frame_address.count != 1 || base->atom != DW_OP_bregx ||
        base->number >= REGISTER_COUNT || !is_frame_address(row->registers[REGISTER_SP]) ||
        !as_saved_offset(row->registers[REGISTER_PC], &return_offset))
        return false;
    *rule = (struct rule){
        .kind = RULE_OFFSETS, .base = base->number, .return_address = return_offset, .offset = base->number2};
    for (unsigned i = 0; i < PRESERVED_COUNT; i++) {
        struct cfi_expression saved = row->registers[preserved_registers[i]];
        if (saved.count && !as_saved_offset(saved, &rule->saved[i]))
            return false;
    }
    return true;
}

static void keep_expression(struct arena *arena, struct cfi_expression *expression)
{
    if (expression->count)
        expression->operations = arena_copy(arena, expression->operations, expression->count * sizeof(Dwarf_Op));
}

static struct rule keep_row(struct arena *arena, const struct cfi_row *row)
{
    struct cfi_row *kept = arena_copy(arena, row, sizeof *row);
    keep_expression(arena, &kept->frame_address);
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        keep_expression(arena, &kept->registers[i]);
    return (struct rule){.kind = RULE_EXPRESSIONS, .row = kept};
}

static struct rule rule_of_row(Dwarf_Frame *frame, struct arena *arena)
{
    const struct rule none = {.kind = RULE_NONE};
    struct cfi_row row = {0};
    Dwarf_Op *operations, room[REGISTER_COUNT][3];
    size_t count;
    if (dwarf_frame_info(frame, NULL, NULL, &row.is_signal_frame) != REGISTER_PC)
        return none;
    for (unsigned i = 0; i <= REGISTER_PC; i++) {
        if (dwarf_frame_register(frame, i, room[i], &operations, &count) < 0 || count > MOST_OPERATIONS)
            return none;
        row.registers[i] = (struct cfi_expression){operations, count};
    }
    /* libdw says "undefined" by an empty expression, and "unchanged" by none. */
    if (!row.registers[REGISTER_PC].count)
        return row.registers[REGISTER_PC].operations ? (struct rule){.kind = RULE_ROOT} : none;
    if (dwarf_frame_cfa(frame, &operations, &count) < 0 || !count || count > MOST_OPERATIONS)
        return none;
    row.frame_address = (struct cfi_expression){operations, count};
    struct rule rule;
    return as_offsets(&row, &rule) ? rule : keep_row(arena, &row);
}

bool cfi_rule(struct binary *binary, uint64_t address, struct arena *arena, struct rule *rule)
{
    Dwarf_Frame *frame = binary_cfi_row(binary, address);
    if (!frame)
        return false;
    *rule = rule_of_row(frame, arena);
    free(frame);
    return true;
}

/* A fault sets `failed`, which stays set. */
struct machine {
    struct cfi_frame *frame;
    uint64_t stack[STACK_DEPTH];
    unsigned depth;
    bool failed;
    bool is_value; /* the result is the register's value, not where that is saved */
};

static void push(struct machine *machine, uint64_t value)
{
    if (machine->depth == STACK_DEPTH)
        machine->failed = true;
    else
        machine->stack[machine->depth++] = value;
}

static uint64_t peek(struct machine *machine, uint64_t below_top)
{
    machine->failed |= below_top >= machine->depth;
    return machine->failed ? 0 : machine->stack[machine->depth - 1 - below_top];
}

static uint64_t pop(struct machine *machine)
{
    uint64_t value = peek(machine, 0);
    machine->depth -= !machine->failed;
    return value;
}

static uint64_t register_value(struct machine *machine, uint64_t number)
{
    machine->failed |= number >= REGISTER_COUNT || !registers_know(machine->frame->registers, number);
    return machine->failed ? 0 : machine->frame->registers->value[number];
}

static uint64_t load(struct machine *machine, uint64_t address, uint64_t size)
{
    uint64_t value = 0;
    machine->failed |= size > sizeof value;
    if (!machine->failed && !memory_read(machine->frame->stack, address, &value, size))
        machine->failed = machine->frame->met_unreadable = true;
    return value;
}

static uint64_t combine(struct machine *machine, uint8_t atom)
{
    uint64_t right = pop(machine), left = pop(machine);
    // clang-format off
    switch (atom) {
    case DW_OP_plus: return left + right;
    case DW_OP_minus: return left - right;
    case DW_OP_mul: return left * right;
    case DW_OP_and: return left & right;
    case DW_OP_or: return left | right;
    case DW_OP_xor: return left ^ right;
    case DW_OP_shl: return right < 64 ? left << right : 0;
    case DW_OP_shr: return right < 64 ? left >> right : 0;
    case DW_OP_shra: return (int64_t)left >> MIN(right, 63);
    case DW_OP_eq: return left == right;
    case DW_OP_ne: return left != right;
    case DW_OP_lt: return (int64_t)left < (int64_t)right;
    case DW_OP_le: return (int64_t)left <= (int64_t)right;
    case DW_OP_gt: return (int64_t)left > (int64_t)right;
    case DW_OP_ge: return (int64_t)left >= (int64_t)right;
    default: machine->failed = true; return 0;
    }
    // clang-format on
}

/* What an operation pushes. */
static uint64_t compute(struct machine *machine, const Dwarf_Op *operation)
{
    uint8_t atom = operation->atom;
    uint64_t number = operation->number;
    machine->is_value = atom == DW_OP_stack_value || atom == DW_OP_regx || (atom >= DW_OP_reg0 && atom <= DW_OP_reg31);
    // clang-format off
    switch (atom) {
    case DW_OP_lit0 ... DW_OP_lit31: return atom - DW_OP_lit0;
    case DW_OP_const1u ... DW_OP_consts: return number;
    case DW_OP_reg0 ... DW_OP_reg31: return register_value(machine, atom - DW_OP_reg0);
    case DW_OP_regx: return register_value(machine, number);
    case DW_OP_breg0 ... DW_OP_breg31: return register_value(machine, atom - DW_OP_breg0) + number;
    case DW_OP_bregx: return register_value(machine, number) + operation->number2;
    case DW_OP_call_frame_cfa: return machine->frame->frame_address;
    case DW_OP_dup: return peek(machine, 0);
    case DW_OP_over: return peek(machine, 1);
    case DW_OP_pick: return peek(machine, number);
    case DW_OP_deref: return load(machine, pop(machine), sizeof(uint64_t));
    case DW_OP_deref_size: return load(machine, pop(machine), number);
    case DW_OP_plus_uconst: return pop(machine) + number;
    case DW_OP_neg: return -pop(machine);
    case DW_OP_not: return ~pop(machine);
    case DW_OP_stack_value: return pop(machine);
    default: return combine(machine, atom);
    }
    // clang-format on
}

/* The index of the operation that a branch leads to, which is the count for one that leads to the end. */
static size_t branch_target(struct cfi_expression expression, const Dwarf_Op *branch)
{
    uint64_t offset = branch->offset + BRANCH_SIZE + (int16_t)branch->number;
    size_t index = 0;
    while (index < expression.count && expression.operations[index].offset != offset)
        index++;
    return index;
}

static uint64_t run(struct machine *machine, struct cfi_expression expression)
{
    for (size_t next = 0, steps = 0; next < expression.count && !machine->failed; steps++) {
        const Dwarf_Op *operation = &expression.operations[next++];
        machine->failed = steps == MOST_STEPS;
        if (operation->atom == DW_OP_skip || operation->atom == DW_OP_bra) {
            if (operation->atom == DW_OP_skip || pop(machine))
                next = branch_target(expression, operation);
        } else if (operation->atom == DW_OP_swap) {
            uint64_t top = pop(machine), second = pop(machine);
            push(machine, top);
            push(machine, second);
        } else if (operation->atom == DW_OP_drop) {
            pop(machine);
        } else if (operation->atom != DW_OP_nop) {
            push(machine, compute(machine, operation));
        }
    }
    return pop(machine);
}

bool cfi_find_frame_address(struct cfi_frame *frame, const struct cfi_row *row)
{
    struct machine machine = {.frame = frame};
    frame->frame_address = run(&machine, row->frame_address);
    return !machine.failed;
}

bool cfi_is_outdated(const struct cfi_frame *frame, struct cfi_expression expression)
{
    const uint64_t *value = frame->registers->value;
    return expression.count == 2 && expression.operations[1].atom == DW_OP_breg0 + REGISTER_FP &&
           (value[REGISTER_FP] < value[REGISTER_SP] || value[REGISTER_FP] >= frame->frame_address);
}

bool cfi_recover(struct cfi_frame *frame, struct cfi_expression expression, uint64_t *value)
{
    struct machine machine = {.frame = frame};
    *value = run(&machine, expression);
    if (!machine.is_value)
        *value = load(&machine, *value, sizeof *value);
    return !machine.failed;
}
