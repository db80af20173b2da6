/* Expressions in a stopped thread: compiled as for BPF, and run here, up to a place that any type may be read from. */
#include <math.h>
#include <string.h>

#include "expr/compiler.h"
#include "expr/reading.h"

struct evaluation {
    struct compiler compiler;
    const struct value_source *source;
};

static bool run(struct evaluation *evaluation, const struct operand *operand, uint64_t *word)
{
    static const char *const reasons[] = {
        [VM_BAD_READ] = "it reads memory that is not mapped",
        [VM_DIVISION_BY_ZERO] = "it divides by zero",
        [VM_UNAVAILABLE] = "it needs a register or a value that is unavailable in this frame",
    };
    struct compiler *compiler = &evaluation->compiler;
    struct program program;
    if (!compiler_finish(compiler, compiler->code, &program))
        return false;
    if (compiler->scope->binder && evaluation->source->bind)
        evaluation->source->bind(evaluation->source, compiler->scope->binder);
    enum vm_failure failure = program_run(program, evaluation->source, word);
    return !failure || expr_fail(compiler->expr, operand->node->token.position, compiler->error,
                                 failure == VM_DIVISION_BY_ZERO ? STATUS_INVALID_ARGUMENT : STATUS_UNAVAILABLE,
                                 "cannot evaluate this: %s", reasons[failure]);
}

/* Runs the code so far, and makes a value or an address an OPERAND_LOCATED. */
static bool settle(struct evaluation *evaluation, struct operand *operand)
{
    uint64_t word;
    if (!run(evaluation, operand, &word))
        return false;
    if (operand->form > OPERAND_ADDRESS)
        return true;
    g_autoptr(GArray) code = code_new();
    code_emit(code, OP_CONSTANT, 0, word);
    /* A bit field can reach one byte past the size of its type. */
    operand->location = operand->form == OPERAND_VALUE
                            ? location_of_code(PIECE_COMPUTED, code, sizeof(word), evaluation->compiler.arena)
                            : location_of_code(PIECE_MEMORY, code, operand->type->size + 1, evaluation->compiler.arena);
    operand->form = OPERAND_LOCATED;
    operand->offset = 0;
    return true;
}

/* A floating literal, perhaps negated, is the one use of floating point that needs no arithmetic. */
static bool real_literal(const struct node *node, double *real)
{
    bool is_negated = node->kind == NODE_UNARY && token_is(&node->token, "-");
    const struct token *token = is_negated ? &node->operands[0]->token : &node->token;
    *real = is_negated ? -token->real : token->real;
    return token->kind == TOKEN_REAL;
}

static bool evaluate(struct evaluation *evaluation, struct operand *operand)
{
    struct compiler *compiler = &evaluation->compiler;
    double real;
    if (real_literal(compiler->expr->root, &real)) {
        struct piece piece = {PIECE_CONSTANT, .size = sizeof(real),
                              .bytes = arena_copy(compiler->arena, &real, sizeof(real))};
        *operand = (struct operand){OPERAND_LOCATED, compiler->expr->root, &type_double,
                                    .location = location_new(&piece, 1, compiler->arena)};
        return true;
    }
    if (!compile_node(compiler, compiler->expr->root, operand))
        return false;
    bool is_open_array = operand->type->kind == TYPE_ARRAY && !operand->type->count;
    if ((operand->bit_size || is_open_array) && !compile_load(compiler, operand))
        return false;
    return settle(evaluation, operand);
}

static struct evaluation evaluation_of(const struct expr *expr, const struct expr_scope *scope,
                                       const struct value_source *source, GArray *code, struct arena *arena,
                                       GError **error)
{
    return (struct evaluation){{compile_any_node, expr, scope, arena, error, code, .is_stopped = true}, source};
}

bool values_evaluate(const struct expr *expr, const struct expr_scope *scope, const struct value_source *source,
                     struct arena *arena, struct value *out, GError **error)
{
    g_autoptr(GArray) code = code_new();
    struct evaluation evaluation = evaluation_of(expr, scope, source, code, arena, error);
    struct operand operand;
    if (!evaluate(&evaluation, &operand))
        return false;
    if (operand.form == OPERAND_LOCATED) {
        struct variable untyped = {.location = operand.location};
        *out = operand.is_untyped ? *values_read((struct variables){&untyped, 1}, source, arena)
                                  : value_read(operand.type, operand.location, operand.offset, source, arena);
        return true;
    }
    if (operand.form >= OPERAND_CALLER)
        return compiler_fail(&evaluation.compiler, operand.node,
                             "'%s' is for snag trace; here, see the stack and snag ps", operand.node->token.text);
    const char *text = arena_strdup(arena, operand.form == OPERAND_COMM ? source->comm : operand.text);
    *out = (struct value){text ? VALUE_STRING : VALUE_UNAVAILABLE, .text = text, .length = text ? strlen(text) : 0};
    return true;
}

bool values_find_address(const struct expr *expr, const struct expr_scope *scope, const struct value_source *source,
                         struct arena *arena, uint64_t *address, const struct type **type, GError **error)
{
    g_autoptr(GArray) code = code_new();
    struct evaluation evaluation = evaluation_of(expr, scope, source, code, arena, error);
    struct operand operand;
    if (!compile_node(&evaluation.compiler, expr->root, &operand) || !compile_address(&evaluation.compiler, &operand))
        return false;
    *type = operand.type;
    return run(&evaluation, &operand, address);
}

static bool read_whole(struct evaluation *evaluation, const struct operand *operand, size_t size,
                       struct value_bytes *bytes)
{
    value_bytes_read(bytes, operand->location, operand->offset, size, evaluation->source);
    if (size > SHOWN_BYTES)
        return compiler_fail(&evaluation->compiler, operand->node, "at most %d bytes can be set at once", SHOWN_BYTES);
    return !memchr(bytes->is_known, false, size) ||
           expr_fail(evaluation->compiler.expr, operand->node->token.position, evaluation->compiler.error,
                     STATUS_UNAVAILABLE, "this value is unavailable here");
}

/* A long double holds every 64-bit integer exactly. */
static long double number_of(const struct type *type, const uint8_t *bytes)
{
    union {
        uint64_t word;
        float single;
        double real;
        long double extended;
    } number = {0};
    memcpy(&number, bytes, type->size);
    if (type->kind == TYPE_FLOAT)
        return type->size == sizeof(float)    ? number.single
               : type->size == sizeof(double) ? number.real
                                              : number.extended;
    uint64_t word = word_extend(number.word, type->size * 8, type->is_signed);
    return type->is_signed ? (long double)(int64_t)word : (long double)word;
}

/* False for a number that no integer holds. */
static bool store_number(long double number, const struct type *type, uint8_t *bytes)
{
    if (type->kind == TYPE_FLOAT) {
        float single = number;
        double real = number;
        memcpy(bytes,
               type->size == sizeof(float)    ? (void *)&single
               : type->size == sizeof(double) ? (void *)&real
                                              : &number,
               type->size);
        return true;
    }
    if (!(fabsl(number) < 0x1p64L))
        return false;
    __int128 integer = type->kind == TYPE_BOOL ? number != 0 : (__int128)number;
    memcpy(bytes, &integer, type->size);
    return true;
}

/* The bytes that the value has once it is converted to `type`. */
static bool evaluate_as(struct evaluation *evaluation, const struct type *type, struct value_bytes *bytes)
{
    struct compiler *compiler = &evaluation->compiler;
    struct operand operand;
    compiler->expected = type->kind == TYPE_ENUM ? type : NULL;
    if (!evaluate(evaluation, &operand))
        return false;
    if (operand.form == OPERAND_STRING && type->kind == TYPE_ARRAY && type->target->size == 1 &&
        operand.text_length < MIN(type->size, SHOWN_BYTES)) {
        bytes->size = operand.text_length + 1;
        memcpy(bytes->bytes, operand.text, bytes->size);
        return true;
    }
    if (operand.form != OPERAND_LOCATED)
        return compiler_fail(compiler, operand.node, "a string can only be put in a char array that has room for it");
    if (operand.type->kind == TYPE_ARRAY && type->kind == TYPE_POINTER &&
        (!compile_load(compiler, &operand) || !settle(evaluation, &operand)))
        return false;
    if (!read_whole(evaluation, &operand, operand.type->size, bytes))
        return false;
    if (type->kind != TYPE_OPAQUE && type->die.addr && type->die.addr == operand.type->die.addr &&
        type->size == operand.type->size)
        return true;
    bytes->size = type->size;
    if (type->kind == TYPE_OPAQUE || type->kind >= TYPE_STRUCT ||
        (!type_is_word(operand.type) && operand.type->kind != TYPE_FLOAT) ||
        !store_number(number_of(operand.type, bytes->bytes), type, bytes->bytes))
        return compiler_fail(compiler, operand.node, "this '%s' cannot be converted to '%s'", operand.type->name,
                             type->name);
    return true;
}

static bool merge_bit_field(struct evaluation *evaluation, const struct operand *place, struct value_bytes *bytes)
{
    struct value_bytes old;
    unsigned __int128 storage = 0, field = 0,
                      mask = (((unsigned __int128)1 << place->bit_size) - 1) << place->bit_offset;
    if (!read_whole(evaluation, place, (place->bit_offset + place->bit_size + 7) / 8, &old))
        return false;
    memcpy(&storage, old.bytes, old.size);
    memcpy(&field, bytes->bytes, bytes->size);
    storage = (storage & ~mask) | (field << place->bit_offset & mask);
    bytes->size = old.size;
    memcpy(bytes->bytes, &storage, old.size);
    return true;
}

/* `write` comes with the bytes for the piece from `skip` on. A write to a register starts at its first byte. */
static bool aim_write(const struct evaluation *evaluation, const struct piece *piece, uint64_t skip,
                      struct value_write *write)
{
    if (piece->kind == PIECE_MEMORY) {
        write->kind = WRITE_MEMORY;
        bool found = program_run(piece->program, evaluation->source, &write->where) == VM_OK;
        write->where += skip;
        return found;
    }
    struct value_bytes old;
    value_bytes_read(&old, &(struct location){piece, 1}, piece->offset, piece->size, evaluation->source);
    if ((piece->kind != PIECE_REGISTER && piece->kind != PIECE_VECTOR) || !old.is_known[0])
        return false;
    memcpy(old.bytes + skip, write->bytes, write->size);
    write->kind = piece->kind == PIECE_REGISTER ? WRITE_REGISTER : WRITE_VECTOR_REGISTER;
    write->where = piece->number;
    write->size += skip;
    write->bytes = arena_copy(evaluation->compiler.arena, old.bytes, write->size);
    return true;
}

/* Code may use all 32 bits of the register that holds a narrower integer, since callers extend it. */
static void extend_narrow_register(const struct operand *place, struct value_write *write, struct arena *arena)
{
    if (write->kind != WRITE_REGISTER || place->node->kind != NODE_TOKEN || !type_is_word(place->type) ||
        write->size != place->type->size || write->size == sizeof(uint64_t))
        return;
    uint64_t word = 0;
    memcpy(&word, write->bytes, write->size);
    word = (uint32_t)word_extend(word, write->size * 8, place->type->is_signed);
    write->bytes = arena_copy(arena, &word, sizeof(word));
    write->size = sizeof(word);
}

static GArray *plan_writes(struct evaluation *evaluation, const struct operand *place, const struct value_bytes *bytes)
{
    struct compiler *compiler = &evaluation->compiler;
    g_autoptr(GArray) writes = g_array_new(false, false, sizeof(struct value_write));
    size_t planned = 0;
    for (size_t i = 0; place->location && i < place->location->count; i++) {
        const struct piece *piece = &place->location->pieces[i];
        uint64_t start = MAX(piece->offset, place->offset),
                 end = MIN(piece->offset + piece->size, place->offset + bytes->size);
        if (start >= end)
            continue;
        struct value_write write = {.size = end - start};
        write.bytes = arena_copy(compiler->arena, bytes->bytes + (start - place->offset), write.size);
        if (!aim_write(evaluation, piece, start - piece->offset, &write))
            break;
        extend_narrow_register(place, &write, compiler->arena);
        planned += end - start;
        g_array_append_val(writes, write);
    }
    if (planned == bytes->size)
        return g_steal_pointer(&writes);
    expr_error_set(compiler->expr, place->node->token.position, compiler->error, STATUS_UNAVAILABLE,
                   "this cannot be set here: it is not kept in memory or in a register of this frame");
    return NULL;
}

static bool find_place(struct evaluation *evaluation, struct operand *place)
{
    struct compiler *compiler = &evaluation->compiler;
    if (!compile_node(compiler, compiler->expr->root, place))
        return false;
    if (place->form != OPERAND_ADDRESS && place->form != OPERAND_LOCATED)
        return compiler_fail(compiler, place->node, "only a variable, a member or an element can be set");
    return settle(evaluation, place);
}

GArray *values_plan_assignment(const struct expr *place, const struct expr *value, const struct expr_scope *scope,
                               const struct value_source *source, struct arena *arena, GError **error)
{
    g_autoptr(GArray) place_code = code_new();
    g_autoptr(GArray) value_code = code_new();
    struct evaluation left = evaluation_of(place, scope, source, place_code, arena, error);
    struct evaluation right = evaluation_of(value, scope, source, value_code, arena, error);
    struct operand operand;
    struct value_bytes bytes;
    if (!find_place(&left, &operand) || !evaluate_as(&right, operand.type, &bytes) ||
        (operand.bit_size && !merge_bit_field(&left, &operand, &bytes)))
        return NULL;
    return plan_writes(&left, &operand, &bytes);
}
