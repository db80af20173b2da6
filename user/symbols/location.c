#include "symbols/location.h"

#include <string.h>

const struct location *location_new(const struct piece *pieces, size_t count, struct arena *arena)
{
    if (!count)
        return NULL;
    struct location *location = arena_new(arena, struct location, 1);
    *location = (struct location){arena_copy(arena, pieces, count * sizeof(*pieces)), count};
    return location;
}

const struct location *location_of_code(enum piece_kind kind, const GArray *code, uint64_t size, struct arena *arena)
{
    return location_new(&(struct piece){kind, .size = size, .program = code_finish(code, arena)}, 1, arena);
}

const struct location *location_of_argument(unsigned index, struct arena *arena)
{
    g_autoptr(GArray) code = code_new();
    code_emit(code, OP_ARGUMENT, index, 0);
    return location_of_code(PIECE_COMPUTED, code, sizeof(uint64_t), arena);
}

struct piece piece_in_register(unsigned number, uint64_t offset, uint64_t size, struct arena *arena)
{
    struct vm_op *op = arena_new(arena, struct vm_op, 1);
    *op = (struct vm_op){.code = OP_REGISTER, .operand = number};
    return (struct piece){PIECE_REGISTER, number, offset, MIN(size, sizeof(uint64_t)), .program = {op, 1}};
}

const struct location *location_shifted(const struct location *location, const int64_t changes[REGISTER_COUNT],
                                        struct arena *arena)
{
    if (!location)
        return NULL;
    g_autofree struct piece *pieces = g_memdup2(location->pieces, location->count * sizeof(*pieces));
    for (struct piece *piece = pieces; piece < pieces + location->count; piece++) {
        struct vm_op *ops = arena_copy(arena, piece->program.ops, piece->program.length * sizeof(*ops));
        for (size_t i = 0; i < piece->program.length; i++)
            if (ops[i].code == OP_REGISTER)
                ops[i].value -= changes[ops[i].operand];
        piece->program.ops = ops;
        if (piece->kind == PIECE_REGISTER && changes[piece->number])
            piece->kind = PIECE_COMPUTED;
    }
    return location_new(pieces, location->count, arena);
}

const struct location *location_from_offset(const struct location *location, uint64_t offset, struct arena *arena)
{
    if (!location || !offset)
        return location;
    g_autoptr(GArray) pieces = g_array_new(false, false, sizeof(struct piece));
    for (size_t i = 0; i < location->count; i++) {
        struct piece piece = location->pieces[i];
        uint64_t skip = offset - MIN(offset, piece.offset);
        if (skip >= piece.size || (skip && piece.kind == PIECE_VECTOR))
            continue;
        g_autoptr(GArray) code = code_new();
        code_append(code, piece.program);
        if (piece.kind == PIECE_CONSTANT) {
            piece.bytes += skip;
        } else if (piece.kind == PIECE_MEMORY) {
            code_offset(code, skip);
        } else if (skip) {
            code_apply(code, OP_SHIFT_RIGHT, skip * 8);
            piece.kind = PIECE_COMPUTED;
        }
        piece.program = code_finish(code, arena);
        piece.offset += skip - offset;
        piece.size -= skip;
        g_array_append_val(pieces, piece);
    }
    return location_new((struct piece *)(void *)pieces->data, pieces->len, arena);
}

const struct location *location_bound(const struct location *location, unsigned slot, struct arena *arena)
{
    location = location_shifted(location, (const int64_t[REGISTER_COUNT]){0}, arena);
    for (size_t i = 0; location && i < location->count; i++) {
        struct program program = location->pieces[i].program;
        for (struct vm_op *op = (struct vm_op *)program.ops; op < program.ops + program.length; op++) {
            if (op->code == OP_REGISTER && op->operand == REGISTER_PC)
                *op = (struct vm_op){OP_BINDING, slot, op->value};
        }
    }
    return location;
}

static const struct piece *piece_at(const struct location *location, uint64_t offset)
{
    for (size_t i = 0; location && i < location->count; i++)
        if (offset - location->pieces[i].offset < location->pieces[i].size)
            return &location->pieces[i];
    return NULL;
}

static void emit_part(const struct piece *piece, uint64_t skip, size_t size, GArray *code)
{
    code_append(code, piece->program);
    if (piece->kind == PIECE_CONSTANT) {
        uint64_t word = 0;
        memcpy(&word, piece->bytes + skip, size);
        code_emit(code, OP_CONSTANT, 0, word);
    } else if (piece->kind == PIECE_MEMORY) {
        code_offset(code, skip);
        code_emit(code, OP_LOAD, size, 0);
    } else {
        if (skip)
            code_apply(code, OP_SHIFT_RIGHT, skip * 8);
        code_extend(code, size * 8, false);
    }
}

bool location_emit_load(const struct location *location, uint64_t offset, size_t size, GArray *code)
{
    size_t start = code->len;
    for (size_t done = 0, part; done < size; done += part) {
        const struct piece *piece = piece_at(location, offset + done);
        if (!piece || piece->kind == PIECE_VECTOR) {
            g_array_set_size(code, start);
            return false;
        }
        uint64_t skip = offset + done - piece->offset;
        part = MIN(size - done, piece->size - skip);
        emit_part(piece, skip, part, code);
        if (done) {
            code_apply(code, OP_SHIFT_LEFT, done * 8);
            code_op(code, OP_OR);
        }
    }
    return true;
}

bool location_emit_address(const struct location *location, uint64_t offset, uint64_t size, GArray *code)
{
    /* An array of open length lies at or past the end of what is known. */
    const struct piece *piece =
        location && location->count == 1 && !size ? location->pieces : piece_at(location, offset);
    if (!piece || piece->kind != PIECE_MEMORY || (size && offset + size > piece->offset + piece->size))
        return false;
    code_append(code, piece->program);
    code_offset(code, offset - piece->offset);
    return true;
}
