#include "symbols/entry_checks.h"

#include <stdlib.h>

#include "arch/abi.h"
#include "arch/instruction.h"
#include "symbols/source.h"
#include "symbols/symbol_table.h"

enum {
    MAX_READ_CODE = 64 << 10
};

bool parameter_has_lost_its_pointer(const struct location_site *site, Dwarf_Die *die, const struct type *type,
                                    struct arena *arena)
{
    bool may_come_by_pointer =
        die_language(die) == DW_LANG_Rust ? type->size > sizeof(uint64_t) : type->passing == PASSED_BY_REFERENCE;
    if (!may_come_by_pointer || dwarf_tag(die) != DW_TAG_formal_parameter || !function_is_from_llvm(die))
        return false;
    struct location_site body = *site;
    if (site->is_entry && !location_is_list(die) && source_prologue_end(site->binary, site->address, &body.address))
        body = (struct location_site){site->binary, site->function, body.address, .pc = body.address};
    return location_is_callers_slot(&body, location_from_die(&body, die, type->size, arena));
}

/* Whether a computed piece only cuts its own `bits` out of the register in which its word of the value was passed. */
static bool only_slices_register(const struct piece *piece, unsigned bits)
{
    const struct vm_op *op = piece->program.ops, *end = op + piece->program.length;
    uint64_t intact = UINT64_MAX, shift = 0;
    if (op->code != OP_REGISTER || op->value)
        return false;
    while (++op < end) {
        uint64_t constant = op->value;
        uint32_t applied = op->code == OP_CONSTANT && op + 1 < end ? (++op)->code : OP_CONSTANT;
        if (applied == OP_AND) {
            intact &= constant;
        } else if (applied == OP_SHIFT_RIGHT && constant < 64) {
            intact >>= constant;
            shift += constant;
        } else if (applied == OP_CONSTANT && (op->code == OP_ZERO_EXTEND || op->code == OP_SIGN_EXTEND)) {
            intact = word_extend(intact, op->operand, false);
        } else {
            return false;
        }
    }
    return shift == piece->offset % sizeof(uint64_t) * 8 && word_extend(~intact, bits, false) == 0;
}

/* A member of a small struct, and a value that comes as one bit, are computed without having changed. */
bool parameter_may_be_later_value(const struct variable *variable)
{
    const struct location *location = variable->location;
    bool may_be_bit =
        variable->type->size == 1 && variable->type->kind != TYPE_INTEGER && variable->type->kind != TYPE_STRUCT;
    for (size_t i = 0; location && i < location->count; i++) {
        const struct piece *piece = &location->pieces[i];
        if (piece->kind == PIECE_CONSTANT ||
            (piece->kind == PIECE_COMPUTED && !only_slices_register(piece, may_be_bit ? 1 : piece->size * 8)))
            return true;
    }
    return false;
}

/* A new array of struct instruction, up to the first bytes that are none. */
static GArray *decode_range(struct binary *binary, uint64_t start, uint64_t end)
{
    GArray *instructions = g_array_new(false, false, sizeof(struct instruction));
    size_t size = MIN(end - start, MAX_READ_CODE);
    g_autofree uint8_t *code = g_malloc(size);
    size = binary_read(binary, start, code, size);
    struct instruction one;
    for (size_t at = 0; at < size && instruction_decode(code + at, size - at, start + at, &one); at += one.length)
        g_array_append_val(instructions, one);
    return instructions;
}

static register_set written_by_prologue(const struct function *function)
{
    uint64_t end;
    if (!source_prologue_end(function->binary, function->entry, &end))
        return 0;
    g_autoptr(GArray) prologue = decode_range(function->binary, function->entry, end);
    register_set written = 0;
    for (size_t i = 0; i < prologue->len; i++)
        written |= g_array_index(prologue, struct instruction, i).written_registers;
    return written;
}

bool parameter_awaits_prologue(const struct function *function, const struct location *location, bool is_list)
{
    register_set used = 0;
    for (const struct piece *piece = location->pieces; piece < location->pieces + location->count; piece++) {
        const struct vm_op *first = piece->program.ops;
        if (!piece->program.length || first->code != OP_REGISTER)
            continue;
        if (piece->kind == PIECE_MEMORY && first->operand == REGISTER_SP &&
            (int64_t)first->value < ABI_ENTRY_FRAME_OFFSET)
            return true;
        used |= REGISTER_BIT(first->operand);
    }
    return !is_list && function->is_llvm && (used & written_by_prologue(function));
}

/* An operand's distance from the stack pointer of the entry. */
static bool offset_from_entry(struct binary *binary, const struct instruction *instruction, int64_t *offset)
{
    Dwarf_Frame *row = binary_cfi_row(binary, instruction->address);
    Dwarf_Op *ops;
    size_t count;
    bool is_known = row && dwarf_frame_cfa(row, &ops, &count) == 0 && count == 1 && ops->atom == DW_OP_bregx &&
                    ops->number == instruction->operand.base;
    if (is_known)
        *offset = instruction->operand.displacement - (int64_t)ops->number2 + ABI_ENTRY_FRAME_OFFSET;
    free(row);
    return is_known;
}

bool parameter_is_unread(const struct function *function, const struct location *location)
{
    const struct piece *piece = location ? location->pieces : NULL;
    const struct symbol *symbol = binary_function_at(function->binary, function->entry);
    if (!piece || !symbol || piece->kind != PIECE_MEMORY || piece->program.length != 1 ||
        piece->program.ops->operand != REGISTER_SP)
        return false;
    g_autoptr(GArray) code = decode_range(function->binary, function->entry, symbol->address + symbol->size);
    for (size_t i = 0; i < code->len; i++) {
        const struct instruction *one = &g_array_index(code, struct instruction, i);
        bool is_on_stack = one->operand.base == REGISTER_SP || one->operand.base == REGISTER_FP;
        int64_t offset;
        if (one->operand.is_memory && is_on_stack && (one->reads_operand || !one->operand.size) &&
            offset_from_entry(function->binary, one, &offset) && offset - piece->program.ops->value < piece->size)
            return false;
    }
    return true;
}
