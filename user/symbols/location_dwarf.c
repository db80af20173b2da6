/* DWARF's location expressions, translated to bytecode. What has no exact translation is left out as unavailable. */
#include <stdlib.h>

#include "arch/abi.h"
#include "arch/thread_locals.h"
#include "symbols/dies.h"
#include "symbols/location.h"
#include "symbols/type.h"

enum {
    MAX_OPERATIONS = 128
};

struct translation {
    const struct location_site *site;
    Dwarf_Attribute *attribute;
    GArray *code;
    int depth;
    bool is_typed;      /* a conversion has happened, after which arithmetic is no longer on 64-bit words */
    bool in_frame_base; /* which must not refer to itself */
};

static bool translate_all(struct translation *translation, const Dwarf_Op *ops, size_t count);

static bool register_of(const Dwarf_Op *op, uint64_t *number)
{
    *number = op->atom == DW_OP_regx ? op->number : (uint64_t)op->atom - DW_OP_reg0;
    return op->atom == DW_OP_regx || (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31);
}

static bool push_register(struct translation *translation, uint64_t number, uint64_t offset)
{
    code_emit(translation->code, OP_REGISTER, number, offset);
    translation->depth++;
    return number <= REGISTER_PC;
}

static bool push_constant(struct translation *translation, uint64_t constant)
{
    code_emit(translation->code, OP_CONSTANT, 0, constant);
    translation->depth++;
    return true;
}

/* A linker leaves 0 or -1 as the address of what it has discarded. */
static bool push_address(struct translation *translation, uint64_t address)
{
    return address && address != UINT64_MAX && push_register(translation, REGISTER_PC, address - translation->site->pc);
}

/* LLVM names the frame pointer as the base also where it still, or again, holds the caller's. */
static bool holds_frame(const struct location_site *site, uint64_t number)
{
    if (number != REGISTER_FP)
        return !site->is_entry;
    Dwarf_Frame *row = binary_cfi_row(site->binary, site->address);
    Dwarf_Op *ops;
    size_t count;
    bool holds = !row || (dwarf_frame_cfa(row, &ops, &count) == 0 && count &&
                          (ops->atom != DW_OP_bregx || ops->number == number));
    free(row);
    return holds;
}

static bool push_frame_address(struct translation *translation)
{
    const struct location_site *site = translation->site;
    if (site->is_entry)
        return push_register(translation, REGISTER_SP, ABI_ENTRY_FRAME_OFFSET);
    Dwarf_Frame *row = binary_cfi_row(site->binary, site->address);
    Dwarf_Op *ops;
    size_t count;
    bool pushed = row && dwarf_frame_cfa(row, &ops, &count) == 0 && count && ops->atom != DW_OP_call_frame_cfa &&
                  translate_all(translation, ops, count);
    free(row);
    return pushed;
}

static bool push_frame_base(struct translation *translation, uint64_t offset)
{
    const struct location_site *site = translation->site;
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    uint64_t number;
    if (translation->in_frame_base || !site->function || !dwarf_attr(site->function, DW_AT_frame_base, &attribute) ||
        dwarf_getlocation_addr(&attribute, site->address, &ops, &count, 1) != 1 || !count)
        return false;
    translation->in_frame_base = true;
    bool pushed = count == 1 && register_of(ops, &number)
                      ? holds_frame(site, number) && push_register(translation, number, 0)
                      : translate_all(translation, ops, count);
    translation->in_frame_base = false;
    if (!pushed)
        return false;
    struct vm_op *last = &g_array_index(translation->code, struct vm_op, translation->code->len - 1);
    if (last->code == OP_REGISTER)
        last->value += offset;
    else
        code_offset(translation->code, offset);
    return true;
}

static bool push_entry_value(struct translation *translation, const Dwarf_Op *op)
{
    Dwarf_Attribute inner;
    Dwarf_Op *ops;
    size_t count;
    uint64_t number;
    return translation->site->is_entry && dwarf_getlocation_attr(translation->attribute, op, &inner) == 0 &&
           dwarf_getlocation(&inner, &ops, &count) == 0 && count == 1 && register_of(ops, &number) &&
           push_register(translation, number, 0);
}

static bool push_indexed_address(struct translation *translation, const Dwarf_Op *op)
{
    Dwarf_Attribute inner;
    Dwarf_Addr address;
    return dwarf_getlocation_attr(translation->attribute, op, &inner) == 0 && dwarf_formaddr(&inner, &address) == 0 &&
           push_address(translation, address);
}

static bool convert(struct translation *translation, const Dwarf_Op *op)
{
    Dwarf_Die die;
    translation->is_typed = op->number != 0;
    if (!op->number)
        return true;
    if (dwarf_getlocation_die(translation->attribute, op, &die) != 0)
        return false;
    const struct type *type = type_from_die(translation->site->binary, &die);
    if (type->kind != TYPE_INTEGER || type->size > 8)
        return false;
    code_extend(translation->code, type->size * 8, type->is_signed);
    return true;
}

/* Operations that become a fixed sequence. */
static const struct {
    uint8_t atom, takes, gives, length;
    enum vm_opcode opcodes[3];
} sequences[] = {
    {DW_OP_dup, 1, 2, 1, {OP_PICK}},
    {DW_OP_drop, 1, 0, 1, {OP_DROP}},
    {DW_OP_swap, 2, 2, 1, {OP_SWAP}},
    {DW_OP_neg, 1, 1, 1, {OP_NEGATE}},
    {DW_OP_not, 1, 1, 1, {OP_COMPLEMENT}},
    {DW_OP_plus, 2, 1, 1, {OP_ADD}},
    {DW_OP_minus, 2, 1, 1, {OP_SUBTRACT}},
    {DW_OP_mul, 2, 1, 1, {OP_MULTIPLY}},
    {DW_OP_div, 2, 1, 1, {OP_DIVIDE_SIGNED}},
    {DW_OP_mod, 2, 1, 1, {OP_REMAINDER}},
    {DW_OP_and, 2, 1, 1, {OP_AND}},
    {DW_OP_or, 2, 1, 1, {OP_OR}},
    {DW_OP_xor, 2, 1, 1, {OP_XOR}},
    {DW_OP_shl, 2, 1, 1, {OP_SHIFT_LEFT}},
    {DW_OP_shr, 2, 1, 1, {OP_SHIFT_RIGHT}},
    {DW_OP_shra, 2, 1, 1, {OP_SHIFT_RIGHT_SIGNED}},
    {DW_OP_eq, 2, 1, 1, {OP_EQUAL}},
    {DW_OP_ne, 2, 1, 2, {OP_EQUAL, OP_NOT}},
    {DW_OP_lt, 2, 1, 1, {OP_LESS_SIGNED}},
    {DW_OP_ge, 2, 1, 2, {OP_LESS_SIGNED, OP_NOT}},
    {DW_OP_gt, 2, 1, 2, {OP_SWAP, OP_LESS_SIGNED}},
    {DW_OP_le, 2, 1, 3, {OP_SWAP, OP_LESS_SIGNED, OP_NOT}},
};

static bool translate_sequence(struct translation *translation, uint8_t atom)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sequences); i++) {
        if (sequences[i].atom != atom || translation->depth < sequences[i].takes)
            continue;
        for (size_t k = 0; k < sequences[i].length; k++)
            code_op(translation->code, sequences[i].opcodes[k]);
        translation->depth += sequences[i].gives - sequences[i].takes;
        return true;
    }
    return false;
}

static bool translate(struct translation *translation, const Dwarf_Op *op)
{
    if (op->atom == DW_OP_convert || op->atom == DW_OP_GNU_convert)
        return translation->depth && convert(translation, op);
    if (translation->is_typed)
        return false;
    uint64_t operand;
    switch (op->atom) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return push_constant(translation, op->atom - DW_OP_lit0);
    case DW_OP_const1u ... DW_OP_consts:
        return push_constant(translation, op->number);
    case DW_OP_breg0 ... DW_OP_breg31:
        return push_register(translation, op->atom - DW_OP_breg0, op->number);
    case DW_OP_bregx:
        return push_register(translation, op->number, op->number2);
    case DW_OP_addr:
        return push_address(translation, op->number);
    case DW_OP_addrx:
    case DW_OP_GNU_addr_index:
        return push_indexed_address(translation, op);
    case DW_OP_form_tls_address:
    case DW_OP_GNU_push_tls_address:
        if (!translation->depth ||
            !thread_locals_emit_start(translation->site->binary, translation->site->pc, translation->code))
            return false;
        code_op(translation->code, OP_ADD);
        return true;
    case DW_OP_fbreg:
        return push_frame_base(translation, op->number);
    case DW_OP_call_frame_cfa:
        return push_frame_address(translation);
    case DW_OP_entry_value:
    case DW_OP_GNU_entry_value:
        return push_entry_value(translation, op);
    case DW_OP_plus_uconst:
        code_offset(translation->code, op->number);
        return translation->depth > 0;
    case DW_OP_deref:
    case DW_OP_deref_size:
        operand = op->atom == DW_OP_deref ? 8 : op->number;
        code_emit(translation->code, OP_LOAD, operand, 0);
        return translation->depth > 0 && operand - 1 < 8;
    case DW_OP_over:
    case DW_OP_pick:
        operand = op->atom == DW_OP_over ? 1 : op->number;
        code_emit(translation->code, OP_PICK, operand, 0);
        return operand < (uint64_t)translation->depth++;
    default:
        return op->atom == DW_OP_nop || translate_sequence(translation, op->atom);
    }
}

/* The operations must add exactly one word to the stack. */
static bool translate_all(struct translation *translation, const Dwarf_Op *ops, size_t count)
{
    int depth = translation->depth;
    for (size_t i = 0; i < count; i++)
        if (translation->code->len > MAX_OPERATIONS || !translate(translation, &ops[i]) ||
            translation->depth >= LOCATION_MAX_DEPTH)
            return false;
    return translation->depth == depth + 1;
}

/* The bytes are copied, since the file under them can change. */
static struct piece constant_piece(Dwarf_Block block, uint64_t offset, uint64_t size, struct arena *arena)
{
    size = MIN(size, block.length);
    return (struct piece){PIECE_CONSTANT, 0, offset, size, .bytes = arena_copy(arena, block.data, size)};
}

/* `piece` comes with its offset and size. */
static bool translate_piece(const struct location_site *site, Dwarf_Attribute *attribute, const Dwarf_Op *ops,
                            size_t count, struct piece *piece, struct arena *arena)
{
    uint64_t number;
    Dwarf_Block block;
    if (!count)
        return false;
    if (count == 1 && register_of(ops, &number))
        return abi_register_piece(number, piece, arena);
    if (count == 1 && ops->atom == DW_OP_implicit_value) {
        if (dwarf_getlocation_implicit_value(attribute, ops, &block) != 0)
            return false;
        *piece = constant_piece(block, piece->offset, piece->size, arena);
        return true;
    }
    g_autoptr(GArray) code = code_new();
    struct translation translation = {.site = site, .attribute = attribute, .code = code};
    bool is_value = ops[count - 1].atom == DW_OP_stack_value;
    if (!translate_all(&translation, ops, count - is_value))
        return false;
    piece->kind = is_value ? PIECE_COMPUTED : PIECE_MEMORY;
    piece->size = is_value ? MIN(piece->size, sizeof(uint64_t)) : piece->size;
    piece->program = code_finish(code, arena);
    return true;
}

static const struct location *from_expression(const struct location_site *site, Dwarf_Attribute *attribute,
                                              const Dwarf_Op *ops, size_t count, uint64_t size, struct arena *arena)
{
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct piece));
    size_t start = 0;
    uint64_t bit = 0;
    for (size_t i = 0; i < MIN(count, MAX_OPERATIONS) && bit / 8 < size; i++) {
        if (ops[i].atom != DW_OP_piece && ops[i].atom != DW_OP_bit_piece)
            continue;
        uint64_t bits = MIN(ops[i].number, size * 8) * (ops[i].atom == DW_OP_piece ? 8 : 1);
        bool is_whole_bytes = bit % 8 == 0 && bits % 8 == 0 && (ops[i].atom == DW_OP_piece || !ops[i].number2);
        struct piece piece = {.offset = bit / 8, .size = MIN(bits / 8, size - bit / 8)};
        if (is_whole_bytes && translate_piece(site, attribute, ops + start, i - start, &piece, arena))
            g_array_append_val(pieces, piece);
        bit += bits;
        start = i + 1;
    }
    struct piece whole = {.size = size};
    if (!start && translate_piece(site, attribute, ops, count, &whole, arena))
        g_array_append_val(pieces, whole);
    return location_new((struct piece *)(void *)pieces->data, pieces->len, arena);
}

static const struct location *from_constant(Dwarf_Attribute *attribute, uint64_t size, struct arena *arena)
{
    Dwarf_Block block;
    Dwarf_Word word;
    if (dwarf_formudata(attribute, &word) == 0)
        block = (Dwarf_Block){sizeof(word), (unsigned char *)&word};
    else if (dwarf_formblock(attribute, &block) != 0)
        return NULL;
    struct piece piece = constant_piece(block, 0, size, arena);
    return location_new(&piece, 1, arena);
}

/* A parameter that the first statement changes has its first value in an empty range at the start. */
static bool find_expression(const struct location_site *site, Dwarf_Attribute *attribute, Dwarf_Op **ops, size_t *count)
{
    /* Go writes DWARF 2's form in later versions, where libdw refuses it. A short one has the same bytes. */
    if (attribute->form == DW_FORM_block1 && dwarf_formblock(attribute, &(Dwarf_Block){0}) == 0 &&
        *attribute->valp < 0x80)
        attribute->form = DW_FORM_exprloc;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0;
         site->is_start && (at = dwarf_getlocations(attribute, at, &base, &start, &end, ops, count)) > 0;)
        if (start == site->address)
            return true;
    return dwarf_getlocation_addr(attribute, site->address, ops, count, 1) == 1;
}

const struct location *location_from_die(const struct location_site *site, Dwarf_Die *variable, uint64_t size,
                                         struct arena *arena)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (!dwarf_attr(variable, DW_AT_location, &attribute))
        return dwarf_attr_integrate(variable, DW_AT_const_value, &attribute) ? from_constant(&attribute, size, arena)
                                                                             : NULL;
    if (!find_expression(site, &attribute, &ops, &count))
        return NULL;
    return from_expression(site, &attribute, ops, count, size, arena);
}

struct program location_of_return_address(const struct location_site *site, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    if (!push_frame_address(&(struct translation){.site = site, .code = code}))
        return (struct program){0};
    code_offset(code, RETURN_ADDRESS_OFFSET);
    code_emit(code, OP_LOAD, sizeof(uint64_t), 0);
    return code_finish(code, arena);
}

bool location_is_callers_slot(const struct location_site *site, const struct location *location)
{
    g_autoptr(GArray) code = code_new();
    struct translation translation = {.site = site, .code = code};
    if (!location || location->count != 1 || location->pieces->kind != PIECE_MEMORY ||
        location->pieces->program.length != 1 || !push_frame_address(&translation) || code->len != 1)
        return false;
    const struct vm_op *slot = location->pieces->program.ops, *frame = code_view(code).ops;
    return slot->code == OP_REGISTER && slot->operand == frame->operand && (int64_t)(slot->value - frame->value) >= 0;
}

bool location_is_list(Dwarf_Die *variable)
{
    Dwarf_Attribute attribute;
    Dwarf_Block block;
    return dwarf_attr(variable, DW_AT_location, &attribute) && dwarf_formblock(&attribute, &block) != 0;
}
