/* From a variable's bytes to a value. */
#include <string.h>

#include "expr/reading.h"

static size_t read_piece(const struct piece *piece, uint64_t skip, size_t size, const struct value_source *source,
                         uint8_t *into)
{
    uint64_t word;
    const uint8_t *bytes = (const uint8_t *)&word;
    if (piece->kind == PIECE_CONSTANT)
        bytes = piece->bytes;
    else if (piece->kind == PIECE_VECTOR)
        bytes = source->registers->vectors && !(source->registers->lost_vectors >> piece->number & 1)
                    ? source->registers->vectors[piece->number]
                    : NULL;
    else if (program_run(piece->program, source, &word) != VM_OK)
        return 0;
    else if (piece->kind == PIECE_MEMORY)
        return source->memory->read(source->memory, word + skip, into, size);
    if (!bytes)
        return 0;
    memcpy(into, bytes + skip, size);
    return size;
}

void value_bytes_read(struct value_bytes *bytes, const struct location *location, uint64_t offset, uint64_t size,
                      const struct value_source *source)
{
    bytes->size = MIN(size, SHOWN_BYTES);
    memset(bytes->is_known, false, bytes->size);
    for (size_t i = 0; location && i < location->count; i++) {
        const struct piece *piece = &location->pieces[i];
        uint64_t start = MAX(piece->offset, offset), end = MIN(piece->offset + piece->size, offset + bytes->size);
        if (start < end)
            memset(bytes->is_known + (start - offset), true,
                   read_piece(piece, start - piece->offset, end - start, source, bytes->bytes + (start - offset)));
    }
}

bool value_bytes_take(const struct value_bytes *from, uint64_t offset, size_t size, void *into)
{
    if (offset + size > from->size || memchr(from->is_known + offset, false, size))
        return false;
    memcpy(into, from->bytes + offset, size);
    return true;
}

void reader_set_string(struct reader *reader, const void *bytes, size_t length, bool cut, struct value *out)
{
    out->kind = VALUE_STRING;
    out->text = arena_copy(reader->arena, bytes, length);
    out->length = length;
    out->cut = cut;
}

static void read_string(struct reader *reader, struct value *out)
{
    char text[SHOWN_STRING + 1];
    const struct memory *memory = reader->source->memory;
    size_t got = memory->read(memory, out->bits, text, sizeof(text)), length = strnlen(text, got);
    if (got)
        reader_set_string(reader, text, MIN(length, SHOWN_STRING), length == got, out);
    else
        out->kind = VALUE_UNAVAILABLE;
}

void reader_read_target(struct reader *reader, uint64_t address, const struct type *target, enum reach reach,
                        struct value *out)
{
    struct value_bytes object = {.size = MIN(target->size, SHOWN_BYTES)};
    const struct memory *memory = reader->source->memory;
    size_t got = memory->read(memory, address, object.bytes, object.size);
    if ((!got && object.size) || reader->depth == MAX_FOLLOWED_POINTERS)
        return;
    memset(object.is_known, true, got);
    out->kind = VALUE_UNAVAILABLE;
    out->bits = address;
    reader->depth++;
    reader_decode(reader, &object, 0, target, reach, out);
    reader->depth--;
}

/* A pointer to what cannot be read stays a pointer. */
void reader_follow(struct reader *reader, uint64_t address, const struct type *pointer, bool is_owner, enum reach reach,
                   struct value *out)
{
    out->kind = VALUE_POINTER;
    out->bits = address;
    if (address && shows_string(pointer, reach))
        read_string(reader, out);
    else if (address && shows_target(pointer, is_owner, reach))
        reader_read_target(reader, address, type_target(pointer), reach_behind(pointer), out);
}

static void decode_word(struct reader *reader, uint64_t word, const struct type *type, enum reach reach,
                        struct value *out)
{
    out->bits = word;
    out->kind = type->is_signed ? VALUE_SIGNED : VALUE_UNSIGNED;
    if (type->kind == TYPE_BOOL && word <= 1) {
        out->kind = VALUE_BOOL;
    } else if (type->kind == TYPE_ENUM) {
        for (size_t i = 0; i < type->count && !out->text; i++) {
            if (type->enumerators[i].value == word) {
                out->kind = VALUE_ENUM;
                out->text = type->enumerators[i].name;
                out->length = strlen(out->text);
            }
        }
    } else if (type->kind == TYPE_POINTER) {
        reader_follow(reader, word, type, false, reach, out);
    }
}

/* A 128-bit integer is a number where 64 bits hold it, and else its two halves. */
static void decode_wide(struct reader *reader, const uint64_t words[2], const struct type *type, struct value *out)
{
    enum value_kind kind = type->is_signed ? VALUE_SIGNED : VALUE_UNSIGNED;
    out->bits = words[0];
    if (words[1] == (type->is_signed && (int64_t)words[0] < 0 ? UINT64_MAX : 0)) {
        out->kind = kind;
        return;
    }
    struct value halves[] = {{VALUE_UNSIGNED, .name = "low", .bits = words[0]},
                             {kind, .name = "high", .bits = words[1]}};
    out->kind = VALUE_STRUCT;
    out->bits = 0;
    out->members = arena_copy(reader->arena, halves, sizeof(halves));
    out->member_count = 2;
}

static void decode_bit_field(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                             const struct member *member, struct value *out)
{
    unsigned __int128 storage = 0;
    if (value_bytes_take(from, offset, (member->bit_offset + member->bit_size + 7) / 8, &storage))
        decode_word(reader, word_extend(storage >> member->bit_offset, member->bit_size, member->type->is_signed),
                    member->type, REACH_NOTHING, out);
}

static void decode_characters(struct reader *reader, const struct value_bytes *from, uint64_t offset, size_t count,
                              struct value *out)
{
    size_t length = 0, limit = MIN(count, from->size - offset);
    while (length < limit && from->is_known[offset + length] && from->bytes[offset + length])
        length++;
    bool is_whole = length == count || (length < limit && from->is_known[offset + length]);
    if (length || is_whole)
        reader_set_string(reader, from->bytes + offset, MIN(length, SHOWN_STRING), !is_whole || length > SHOWN_STRING,
                          out);
}

void reader_decode_parts(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                         const struct type *type, enum reach reach, struct value *out)
{
    bool is_array = type->kind == TYPE_ARRAY;
    size_t room = MIN(MIN(type->count, reader->values_left), is_array ? SHOWN_ELEMENTS : SHOWN_VALUES);
    struct value *parts = arena_new(reader->arena, struct value, room);
    reader->values_left -= room;
    out->kind = is_array ? VALUE_ARRAY : VALUE_STRUCT;
    out->members = parts;
    out->cut = room < type->count || (is_array && !type->count);
    for (size_t i = 0; i < room; i++) {
        struct member member =
            is_array ? (struct member){.type = type->target, .offset = i * type->target->size} : type->members[i];
        uint64_t start = offset + member.offset;
        if (start + (member.type->kind >= TYPE_STRUCT || member.bit_size ? 1 : member.type->size) > SHOWN_BYTES) {
            out->cut = true;
            continue;
        }
        if (member.is_base && member.type->kind == TYPE_STRUCT && !member.type->count && !type_contents(member.type))
            continue;
        struct value *part = &parts[out->member_count++];
        part->name = member.name;
        part->type_name = member.type->name;
        if (!is_array && !member.name) {
            char name[32];
            g_snprintf(name, sizeof(name), "#%zu", i);
            part->name = arena_strdup(reader->arena, name);
        }
        if (member.bit_size)
            decode_bit_field(reader, from, start, &member, part);
        else
            reader_decode(reader, from, start, member.type, reach_inside(type, reach), part);
    }
}

void reader_decode(struct reader *reader, const struct value_bytes *from, uint64_t offset, const struct type *type,
                   enum reach reach, struct value *out)
{
    union {
        uint64_t words[2];
        float single;
        double real;
        long double extended;
    } scalar = {0};
    if (type->kind == TYPE_OPAQUE || offset > from->size)
        return;
    if (type_shown_contents(type) && reach >= REACH_STRINGS) {
        reader_decode_contents(reader, from, offset, type, reach, out);
    } else if (type->kind == TYPE_ARRAY && type->target->is_char && type->count) {
        decode_characters(reader, from, offset, type->count, out);
    } else if (type->kind >= TYPE_STRUCT) {
        reader_decode_parts(reader, from, offset, type, reach, out);
    } else if (!value_bytes_take(from, offset, type->size, &scalar)) {
        return;
    } else if (type->kind == TYPE_FLOAT) {
        out->kind = VALUE_FLOAT;
        out->real = type->size == sizeof(float)    ? scalar.single
                    : type->size == sizeof(double) ? scalar.real
                                                   : (double)scalar.extended;
    } else if (type_is_word(type)) {
        decode_word(reader, word_extend(scalar.words[0], type->size * 8, type->is_signed), type, reach, out);
    } else {
        decode_wide(reader, scalar.words, type, out);
    }
}

static void read_into(const struct type *type, const struct location *location, uint64_t offset,
                      const struct value_source *source, struct arena *arena, struct value *out)
{
    struct reader reader = {source, arena, SHOWN_VALUES, 0};
    out->type_name = type->name;
    if (!location)
        return;
    const struct piece *piece = location->pieces;
    /* Most arguments are a word in a register. */
    if (piece->kind == PIECE_REGISTER && piece->offset == offset && piece->size >= type->size && type_is_word(type)) {
        if (registers_know(source->registers, piece->number))
            decode_word(&reader, word_extend(source->registers->value[piece->number], type->size * 8, type->is_signed),
                        type, REACH_OBJECTS, out);
        return;
    }
    struct value_bytes bytes = {0};
    value_bytes_read(&bytes, location, offset, type->size, source);
    if (memchr(bytes.is_known, true, bytes.size) || (type->kind == TYPE_STRUCT && !type->count && type->size <= 1))
        reader_decode(&reader, &bytes, 0, type, REACH_OBJECTS, out);
}

struct value value_read(const struct type *type, const struct location *location, uint64_t offset,
                        const struct value_source *source, struct arena *arena)
{
    struct value value = {0};
    read_into(type, location, offset, source, arena, &value);
    return value;
}

struct value *values_read(struct variables variables, const struct value_source *source, struct arena *arena)
{
    static const struct type untyped = {TYPE_INTEGER, .size = sizeof(uint64_t), .is_signed = true};
    struct value *values = arena_new(arena, struct value, variables.count);
    for (size_t i = 0; i < variables.count; i++) {
        const struct variable *variable = &variables.items[i];
        values[i].name = variable->name;
        read_into(variable->type ?: &untyped, variable->location, 0, source, arena, &values[i]);
        bool is_small_word = variable->may_be_pointer && values[i].kind == VALUE_UNSIGNED && values[i].integer >= 0;
        if (is_small_word || (!variable->type && values[i].kind == VALUE_SIGNED))
            values[i].kind = VALUE_WORD;
    }
    return values;
}

struct value value_of_word(const struct type *type, uint64_t word)
{
    struct value value = {VALUE_WORD, .bits = word};
    if (type)
        decode_word(NULL, word, type, REACH_NOTHING, &value);
    return value;
}
