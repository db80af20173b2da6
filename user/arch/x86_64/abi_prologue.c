/*
 * Unoptimised code describes a parameter by the slot that its prologue will fill. Running the prologue on labels
 * instead of values shows which byte of the entry's registers or stack each byte of that slot will come from.
 */
#include <Zydis/Zydis.h>
#include <string.h>

#include "arch/abi.h"
#include "symbols/source.h"

enum {
    WORD = 8,
    MAX_PROLOGUE_BYTES = 1024,
    MAX_TRACED_BYTES = 512,
};

struct origin {
    enum {
        FROM_UNKNOWN,
        FROM_REGISTER,
        FROM_VECTOR,
        FROM_STACK
    } kind;
    unsigned number;
    int64_t byte; /* in the register, or from the entry's stack pointer */
};

struct contents {
    struct origin bytes[VECTOR_REGISTER_SIZE];
    bool is_stack_address;
    int64_t offset; /* from the entry's stack pointer */
};

struct store {
    int64_t offset;
    struct origin origin;
};

struct prologue {
    struct location_site end;
    struct contents registers[REGISTER_COUNT], vectors[VECTOR_REGISTER_COUNT];
    GArray *stores; /* struct store, the latest last */
};

static struct contents *contents_of(struct prologue *prologue, ZydisRegister name)
{
    static const uint8_t numbers[] = {REGISTER_RAX, REGISTER_RCX, REGISTER_RDX, REGISTER_RBX,
                                      REGISTER_RSP, REGISTER_RBP, REGISTER_RSI, REGISTER_RDI};
    ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
    unsigned id = (uint8_t)ZydisRegisterGetId(whole);
    if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
        return &prologue->registers[id < G_N_ELEMENTS(numbers) ? numbers[id] : id];
    return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_ZMM && id < VECTOR_REGISTER_COUNT ? &prologue->vectors[id]
                                                                                            : NULL;
}

static struct origin stack_byte(const struct prologue *prologue, int64_t offset)
{
    for (size_t i = prologue->stores->len; i--;)
        if (g_array_index(prologue->stores, struct store, i).offset == offset)
            return g_array_index(prologue->stores, struct store, i).origin;
    return (struct origin){offset >= ABI_ENTRY_FRAME_OFFSET ? FROM_STACK : FROM_UNKNOWN, 0, offset};
}

static bool stack_offset(struct prologue *prologue, const ZydisDecodedOperand *operand, int64_t *offset)
{
    const struct contents *base = contents_of(prologue, operand->mem.base);
    *offset = base ? base->offset + operand->mem.disp.value : 0;
    return base && base->is_stack_address && !operand->mem.index;
}

static bool is_second_byte(const ZydisDecodedOperand *operand)
{
    return operand->reg.value >= ZYDIS_REGISTER_AH && operand->reg.value <= ZYDIS_REGISTER_BH;
}

static struct contents read_operand(struct prologue *prologue, const ZydisDecodedOperand *operand)
{
    struct contents contents = {0};
    size_t size = MIN(operand->size / 8, VECTOR_REGISTER_SIZE);
    int64_t offset;
    if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && contents_of(prologue, operand->reg.value) &&
        !is_second_byte(operand)) {
        contents = *contents_of(prologue, operand->reg.value);
        contents.is_stack_address &= size == WORD;
        memset(contents.bytes + size, 0, (VECTOR_REGISTER_SIZE - size) * sizeof(struct origin));
    } else if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY && stack_offset(prologue, operand, &offset)) {
        contents = (struct contents){.is_stack_address = operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN, .offset = offset};
        for (size_t i = 0; i < size && !contents.is_stack_address; i++)
            contents.bytes[i] = stack_byte(prologue, offset + i);
    }
    return contents;
}

static void store(struct prologue *prologue, int64_t offset, size_t size, const struct contents *contents)
{
    for (size_t i = 0; i < size; i++) {
        struct store one = {offset + i, i < VECTOR_REGISTER_SIZE ? contents->bytes[i] : (struct origin){0}};
        g_array_append_val(prologue->stores, one);
    }
}

/* False for a store to an unknown address. */
static bool write_operand(struct prologue *prologue, const ZydisDecodedOperand *operand, struct contents contents)
{
    int64_t offset;
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        if (!stack_offset(prologue, operand, &offset))
            return false;
        store(prologue, offset, operand->size / 8, &contents);
    } else if (contents_of(prologue, operand->reg.value)) {
        size_t size = is_second_byte(operand) ? 0 : MIN(operand->size / 8, VECTOR_REGISTER_SIZE);
        memset(contents.bytes + size, 0, (VECTOR_REGISTER_SIZE - size) * sizeof(struct origin));
        contents.is_stack_address &= size == WORD;
        *contents_of(prologue, operand->reg.value) = contents;
    }
    return true;
}

static bool is_move(ZydisMnemonic mnemonic)
{
    static const ZydisMnemonic moves[] = {
        ZYDIS_MNEMONIC_MOV,    ZYDIS_MNEMONIC_MOVZX, ZYDIS_MNEMONIC_MOVSX, ZYDIS_MNEMONIC_MOVSXD,
        ZYDIS_MNEMONIC_LEA,    ZYDIS_MNEMONIC_MOVSS, ZYDIS_MNEMONIC_MOVSD, ZYDIS_MNEMONIC_MOVAPS,
        ZYDIS_MNEMONIC_MOVUPS, ZYDIS_MNEMONIC_MOVQ,  ZYDIS_MNEMONIC_MOVD,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(moves); i++)
        if (mnemonic == moves[i])
            return true;
    return false;
}

static bool run_instruction(struct prologue *prologue, const ZydisDecodedInstruction *instruction,
                            const ZydisDecodedOperand *operands)
{
    ZydisMnemonic mnemonic = instruction->mnemonic;
    struct contents *stack_pointer = &prologue->registers[REGISTER_SP];
    if (instruction->meta.branch_type || instruction->meta.category == ZYDIS_CATEGORY_STRINGOP)
        return false;
    if (is_move(mnemonic))
        return write_operand(prologue, &operands[0], read_operand(prologue, &operands[1]));
    struct contents first = read_operand(prologue, &operands[0]);
    if (mnemonic == ZYDIS_MNEMONIC_PUSH) {
        store(prologue, stack_pointer->offset -= WORD, WORD, &first);
        return stack_pointer->is_stack_address && instruction->operand_width == WORD * 8;
    }
    bool has_constant = instruction->operand_count > 1 && operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    if (has_constant && first.is_stack_address && (mnemonic == ZYDIS_MNEMONIC_ADD || mnemonic == ZYDIS_MNEMONIC_SUB)) {
        first.offset += mnemonic == ZYDIS_MNEMONIC_ADD ? operands[1].imm.value.s : -operands[1].imm.value.s;
        return write_operand(prologue, &operands[0], first);
    }
    /* LLVM masks a bool, which its caller has already made 0 or 1, before it stores it. */
    if (has_constant && mnemonic == ZYDIS_MNEMONIC_AND && operands[0].size == 8 && operands[1].imm.value.u == 1)
        return true;
    for (size_t i = 0; i < instruction->operand_count; i++)
        if ((operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) &&
            !write_operand(prologue, &operands[i], (struct contents){0}))
            return false;
    return true;
}

static bool run_prologue(struct prologue *prologue, uint64_t entry)
{
    uint8_t code[MAX_PROLOGUE_BYTES];
    size_t size = prologue->end.address - entry;
    if (size > sizeof(code) || binary_read(prologue->end.binary, entry, code, size) != size)
        return false;
    for (unsigned number = 0; number < VECTOR_REGISTER_COUNT; number++) {
        for (size_t i = 0; i < VECTOR_REGISTER_SIZE; i++) {
            prologue->vectors[number].bytes[i] = (struct origin){FROM_VECTOR, number, i};
            if (i < WORD && number != REGISTER_SP && !abi_is_preserved(number))
                prologue->registers[number].bytes[i] = (struct origin){FROM_REGISTER, number, i};
        }
    }
    prologue->registers[REGISTER_SP].is_stack_address = true;
    ZydisDecoder decoder;
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    for (size_t at = 0; at < size; at += instruction.length)
        if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code + at, size - at, &instruction, operands)) ||
            !run_instruction(prologue, &instruction, operands))
            return false;
    return true;
}

static size_t run_length(const struct origin *bytes, size_t size)
{
    size_t length = 1;
    while (length < size && bytes[length].kind == bytes->kind && bytes[length].number == bytes->number &&
           bytes[length].byte == bytes->byte + (int64_t)length)
        length++;
    return length;
}

static void append_pieces(const struct origin *bytes, size_t size, uint64_t offset, GArray *pieces, struct arena *arena)
{
    for (size_t at = 0, length; at < size; at += length) {
        const struct origin *origin = &bytes[at];
        length = run_length(origin, size - at);
        struct piece piece = {PIECE_VECTOR, origin->number, offset + at, .size = length};
        g_autoptr(GArray) code = code_new();
        if (origin->kind == FROM_UNKNOWN || (origin->kind != FROM_STACK && origin->byte))
            continue;
        if (origin->kind == FROM_REGISTER)
            piece = piece_in_register(origin->number, piece.offset, length, arena);
        if (origin->kind == FROM_STACK) {
            code_emit(code, OP_REGISTER, REGISTER_SP, origin->byte);
            piece.kind = PIECE_MEMORY;
            piece.program = code_finish(code, arena);
        }
        g_array_append_val(pieces, piece);
    }
}

/* For a piece in memory to which a word of the entry's registers or stack points, as with Rust's large arguments. */
static void append_pointee(const struct origin *pointer, uint64_t displacement, struct piece piece, GArray *pieces,
                           struct arena *arena)
{
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof(struct piece));
    g_autoptr(GArray) code = code_new();
    append_pieces(pointer, WORD, 0, parts, arena);
    if (parts->len != 1 ||
        !location_emit_load(&(struct location){(struct piece *)(void *)parts->data, 1}, 0, WORD, code))
        return;
    code_offset(code, displacement);
    piece.program = code_finish(code, arena);
    g_array_append_val(pieces, piece);
}

static void trace_piece(const struct prologue *prologue, const struct piece *piece, GArray *pieces, struct arena *arena)
{
    if (piece->kind == PIECE_REGISTER || piece->kind == PIECE_VECTOR)
        return append_pieces(
            (piece->kind == PIECE_VECTOR ? prologue->vectors : prologue->registers)[piece->number].bytes, piece->size,
            piece->offset, pieces, arena);
    const struct vm_op *ops = piece->program.ops;
    if (piece->kind != PIECE_MEMORY || ops->code != OP_REGISTER)
        return;
    const struct contents *base = &prologue->registers[ops->operand];
    bool is_direct = piece->program.length == 1;
    bool is_indirect = piece->program.length == 2 && ops[1].code == OP_LOAD && ops[1].operand == WORD;
    if (!base->is_stack_address) {
        if (is_direct)
            append_pointee(base->bytes, ops->value, *piece, pieces, arena);
        return;
    }
    struct origin bytes[MAX_TRACED_BYTES];
    size_t size = is_indirect ? WORD : MIN(piece->size, MAX_TRACED_BYTES);
    for (size_t i = 0; i < size; i++)
        bytes[i] = stack_byte(prologue, base->offset + (int32_t)ops->value + i);
    if (is_direct)
        append_pieces(bytes, size, piece->offset, pieces, arena);
    else if (is_indirect)
        append_pointee(bytes, 0, *piece, pieces, arena);
}

const struct location *location_before_prologue(const struct location_site *entry, Dwarf_Die *variable, uint64_t size,
                                                struct arena *arena)
{
    g_autoptr(GArray) stores = g_array_new(false, false, sizeof(struct store));
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct piece));
    g_autofree struct prologue *prologue = g_new0(struct prologue, 1);
    prologue->stores = stores;
    prologue->end = (struct location_site){entry->binary, .function = entry->function};
    if (!source_prologue_end(entry->binary, entry->address, &prologue->end.address) ||
        !run_prologue(prologue, entry->address))
        return NULL;
    prologue->end.pc = prologue->end.address;
    const struct location *later = location_from_die(&prologue->end, variable, size, arena);
    for (size_t i = 0; later && i < later->count; i++)
        trace_piece(prologue, &later->pieces[i], pieces, arena);
    return location_new((struct piece *)(void *)pieces->data, pieces->len, arena);
}
