/* The System V convention: a value of up to two words travels in registers, chosen for each word by what is in it. */
#include "arch/abi.h"

enum {
    WORD = 8,
    VECTOR_ARGUMENTS = 8,
    DWARF_FIRST_VECTOR = 17,
    MAX_CLASSIFIED_PARTS = 1024,
};

/* Where two share a word, the later in this list wins. */
enum word_class {
    CLASS_EMPTY,
    CLASS_VECTOR_UPPER,
    CLASS_VECTOR,
    CLASS_X87,
    CLASS_INTEGER,
    CLASS_MEMORY,
    CLASS_UNKNOWN,
};

struct classes {
    enum word_class words[2];
    unsigned parts;
    bool has_misaligned_struct;
};

static const unsigned argument_registers[] = {REGISTER_RDI, REGISTER_RSI, REGISTER_RDX,
                                              REGISTER_RCX, REGISTER_R8,  REGISTER_R9};
static const unsigned result_registers[] = {REGISTER_RAX, REGISTER_RDX};

static void mark(struct classes *classes, uint64_t offset, uint64_t size, enum word_class class)
{
    for (uint64_t i = offset / WORD; i < 2 && i * WORD < offset + size; i++) {
        enum word_class old = classes->words[i];
        bool mixes_x87 = old != CLASS_EMPTY && (old == CLASS_X87) != (class == CLASS_X87);
        classes->words[i] = mixes_x87 ? CLASS_UNKNOWN : MAX(old, class);
    }
}

static void classify_part(struct classes *classes, const struct type *type, uint64_t offset)
{
    classes->parts++;
    if (type->kind == TYPE_OPAQUE || classes->parts > MAX_CLASSIFIED_PARTS ||
        (type->is_vector && type->size != WORD && type->size != 2 * WORD)) {
        classes->words[0] = CLASS_UNKNOWN;
    } else if (type->kind == TYPE_STRUCT) {
        classes->has_misaligned_struct |= offset % MAX(type->alignment, 1) != 0;
        for (const struct member *member = type->members; member < type->members + type->count; member++)
            if (member->bit_size)
                mark(classes, offset + member->offset, (member->bit_offset + member->bit_size + 7) / 8, CLASS_INTEGER);
            else
                classify_part(classes, member->type, offset + member->offset);
    } else if (type->kind == TYPE_ARRAY && !type->is_vector) {
        /* Compilers disagree about an array of open length. */
        if (!type->count)
            classes->words[0] = CLASS_UNKNOWN;
        for (size_t i = 0; i < MIN(type->count, 2 * WORD); i++)
            classify_part(classes, type->target, offset + i * type->target->size);
    } else if (offset % type->size) {
        mark(classes, 0, WORD, CLASS_MEMORY);
    } else if (type->is_vector) {
        mark(classes, offset, WORD, CLASS_VECTOR);
        mark(classes, offset + WORD, type->size - WORD, CLASS_VECTOR_UPPER);
    } else if (type->kind == TYPE_FLOAT) {
        mark(classes, offset, type->size, type->size > WORD ? CLASS_X87 : CLASS_VECTOR);
    } else {
        mark(classes, offset, type->size, CLASS_INTEGER);
    }
}

/* A verdict on the whole value is in the first word. */
static struct classes classify(const struct type *type)
{
    struct classes classes = {0};
    if (type->passing == PASSED_UNKNOWN)
        return (struct classes){.words = {CLASS_UNKNOWN}};
    /* A wide vector, alone or in a struct, is in a register or not by the compiler's options. */
    if (type->size > 2 * WORD)
        return (struct classes){.words = {type->alignment > 2 * WORD ? CLASS_UNKNOWN : CLASS_MEMORY}};
    classify_part(&classes, type, 0);
    if (classes.words[1] >= CLASS_MEMORY)
        classes.words[0] = MAX(classes.words[0], classes.words[1]);
    if (classes.words[1] == CLASS_VECTOR_UPPER && classes.words[0] != CLASS_VECTOR)
        classes.words[1] = CLASS_VECTOR;
    /* A word that seems empty, and is no padding, holds unnamed bit fields or empty classes; DWARF hides the first. */
    bool has_hole = type->size > WORD && (!classes.words[0] || (!classes.words[1] && type->alignment <= WORD));
    /* Compilers disagree about a misaligned struct that has no misaligned scalar, such as one of bit fields. */
    if (classes.words[0] < CLASS_MEMORY &&
        (has_hole || classes.has_misaligned_struct || (!classes.words[0] && type->size > 1)))
        classes.words[0] = CLASS_UNKNOWN;
    return classes;
}

static unsigned count_class(const struct classes *classes, enum word_class class)
{
    return (classes->words[0] == class) + (classes->words[1] == class);
}

static const struct location *in_registers(const struct classes *classes, uint64_t size, const unsigned *registers,
                                           struct abi_call *call, struct arena *arena)
{
    struct piece pieces[2] = {{.kind = PIECE_CONSTANT}};
    size_t count = 0;
    for (size_t i = 0; i < 2; i++) {
        uint64_t offset = i * WORD, part = MIN(size - offset, WORD);
        if (classes->words[i] == CLASS_INTEGER)
            pieces[count++] = piece_in_register(registers[call->registers++], offset, part, arena);
        else if (classes->words[i] == CLASS_VECTOR)
            pieces[count++] = (struct piece){PIECE_VECTOR, call->vectors++, offset, .size = part};
        else if (classes->words[i] == CLASS_VECTOR_UPPER)
            pieces[0].size = size;
    }
    return location_new(pieces, MAX(count, 1), arena);
}

static const struct location *behind_pointer(const struct location *pointer, uint64_t size, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    return location_emit_load(pointer, 0, WORD, code) ? location_of_code(PIECE_MEMORY, code, size, arena) : NULL;
}

static bool is_returned_in_memory(const struct type *type)
{
    return type->passing == PASSED_BY_REFERENCE || (!type->is_complex && classify(type).words[0] == CLASS_MEMORY);
}

struct abi_call abi_call_begin(const struct type *result, bool is_llvm)
{
    struct abi_call call = {.is_llvm = is_llvm};
    if (is_returned_in_memory(result))
        call.registers = 1;
    else
        call.is_lost = result != &type_void && classify(result).words[0] == CLASS_UNKNOWN;
    return call;
}

const struct location *abi_next_argument(struct abi_call *call, const struct type *type, struct arena *arena)
{
    if (type->passing == PASSED_BY_REFERENCE)
        return behind_pointer(abi_next_argument(call, type_integer(WORD, false), arena), type->size, arena);
    struct classes classes = classify(type);
    call->is_lost |= classes.words[0] == CLASS_UNKNOWN;
    if (call->is_lost)
        return NULL;
    if (classes.words[0] != CLASS_MEMORY && classes.words[0] != CLASS_X87 &&
        call->registers + count_class(&classes, CLASS_INTEGER) <= ABI_ARGUMENT_REGISTERS &&
        call->vectors + count_class(&classes, CLASS_VECTOR) <= VECTOR_ARGUMENTS)
        return in_registers(&classes, type->size, argument_registers, call, arena);
    uint64_t alignment = MAX(type->alignment, WORD), offset = (call->stack + alignment - 1) & -alignment;
    bool may_be_packed = type->kind == TYPE_STRUCT && !type->is_complex && offset - call->stack >= WORD;
    /* Before version 18, LLVM splits a 128-bit integer between a register and the stack, and does not align it. */
    call->is_lost = may_be_packed || (call->is_llvm && type->kind == TYPE_INTEGER && type->size > WORD);
    if (call->is_lost)
        return NULL;
    call->stack = offset + type->size;
    return abi_on_stack(offset, type->size, arena);
}

const struct location *abi_on_stack(uint64_t offset, uint64_t size, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    code_emit(code, OP_REGISTER, REGISTER_SP, ABI_ENTRY_FRAME_OFFSET + offset);
    return location_of_code(PIECE_MEMORY, code, size, arena);
}

const struct location *abi_result(const struct type *type, struct arena *arena)
{
    if (is_returned_in_memory(type))
        return behind_pointer(abi_result(type_integer(WORD, false), arena), type->size, arena);
    struct classes classes = classify(type);
    if (classes.words[0] == CLASS_X87 || classes.words[0] >= CLASS_MEMORY)
        return NULL;
    return in_registers(&classes, type->size, result_registers, &(struct abi_call){0}, arena);
}

const struct location *abi_rust_result(const struct type *type, bool is_pair, struct arena *arena)
{
    const struct type *word = type_integer(WORD, false);
    if (type->size > 2 * WORD && type->alignment <= 2 * WORD)
        return behind_pointer(abi_result(word, arena), type->size, arena);
    return is_pair ? abi_result(type_array_of(word, 2 * WORD, arena), arena) : NULL;
}

const struct location *abi_argument_register(unsigned index, struct arena *arena)
{
    struct piece piece = piece_in_register(argument_registers[index], 0, WORD, arena);
    return location_new(&piece, 1, arena);
}

bool abi_is_preserved(unsigned number)
{
    return number == REGISTER_RBX || number == REGISTER_RBP || (number >= REGISTER_R12 && number <= REGISTER_R15);
}

bool abi_register_piece(uint64_t dwarf_number, struct piece *piece, struct arena *arena)
{
    uint64_t vector = dwarf_number - DWARF_FIRST_VECTOR;
    if (dwarf_number < REGISTER_PC)
        *piece = piece_in_register(dwarf_number, piece->offset, piece->size, arena);
    else if (vector < VECTOR_REGISTER_COUNT)
        *piece = (struct piece){PIECE_VECTOR, vector, piece->offset, .size = MIN(piece->size, VECTOR_REGISTER_SIZE)};
    else
        return false;
    return true;
}
