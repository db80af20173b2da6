/* From the bytes of a standard type to the value of its contents. */
#include <string.h>

#include "expr/reading.h"
#include "symbols/go_types.h"

enum {
    WORD = sizeof(uint64_t)
};

/* No real container is so long, so the bytes are not one's: it has not been constructed yet, or no longer is. */
static const uint64_t MAX_PLAUSIBLE_COUNT = UINT64_C(1) << 40;

static bool take_word(const struct value_bytes *from, uint64_t offset, size_t size, uint64_t *word)
{
    *word = 0;
    return value_bytes_take(from, offset, size, word);
}

static void decode_short_string(struct reader *reader, const struct value_bytes *from, uint64_t offset, size_t length,
                                const struct contents *contents, struct value *out)
{
    char text[SHOWN_STRING];
    if (length < contents->pointer_offset + WORD && value_bytes_take(from, offset + 1, length, text))
        reader_set_string(reader, text, length, false, out);
}

static void read_elements(struct reader *reader, uint64_t address, uint64_t count, const struct contents *contents,
                          struct value *out)
{
    const struct type *element = type_target(contents->pointer);
    struct value_bytes bytes = {.size = MIN(count * MIN(element->size, SHOWN_BYTES), shown_extent_bytes(contents))};
    const struct memory *memory = reader->source->memory;
    size_t got = bytes.size ? memory->read(memory, address, bytes.bytes, bytes.size) : 0;
    if (bytes.size && !got)
        return;
    memset(bytes.is_known, true, got);
    out->bits = count ? address : 0;
    if (contents->kind == CONTENTS_SEQUENCE) {
        struct type array = {TYPE_ARRAY, .count = count, .target = element};
        reader_decode_parts(reader, &bytes, 0, &array, REACH_STRINGS, out);
        out->cut &= count > 0;
        return;
    }
    reader_set_string(reader, bytes.bytes, got, got < count, out);
    out->kind = contents->kind == CONTENTS_BYTES ? VALUE_BYTES : VALUE_STRING;
}

static void decode_extent(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                          const struct contents *contents, struct value *out)
{
    uint64_t address = 0, count = contents->count, first;
    if (contents->count_rule == COUNT_STORED_IF_LONG && !take_word(from, offset, 1, &first))
        return;
    if (contents->count_rule == COUNT_STORED_IF_LONG && !(first & 1))
        return decode_short_string(reader, from, offset, first >> 1, contents, out);
    if (contents->count_rule != COUNT_FIXED && !take_word(from, offset + contents->count, WORD, &count))
        return;
    if (!take_word(from, offset + contents->pointer_offset, WORD, &address) &&
        (count || contents->count_rule == COUNT_TO_END))
        return;
    if (contents->count_rule == COUNT_TO_END)
        count = (count - address) / type_target(contents->pointer)->size;
    if (count < MAX_PLAUSIBLE_COUNT)
        read_elements(reader, address, count, contents, out);
}

static const struct variant *find_variant(const struct contents *contents, uint64_t tag)
{
    const struct variant *otherwise = NULL;
    for (const struct variant *one = contents->variants; one && one < contents->variants + contents->variant_count;
         one++) {
        if (!contents->tag_size || (one->has_tag && one->tag == tag))
            return one;
        otherwise = one->has_tag ? otherwise : one;
    }
    return otherwise;
}

static void set_name(enum value_kind kind, const char *name, struct value *out)
{
    out->kind = kind;
    out->bits = 0;
    out->text = name;
    out->length = strlen(name);
}

static void decode_variant(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                           const struct contents *contents, enum reach reach, struct value *out)
{
    uint64_t tag;
    const struct variant *variant =
        take_word(from, offset + contents->tag_offset, contents->tag_size, &tag) ? find_variant(contents, tag) : NULL;
    if (!variant)
        return;
    if (!variant->name)
        return reader_decode(reader, from, offset + variant->fields->offset, variant->fields->type, reach, out);
    size_t count = MIN(variant->field_count, reader->values_left);
    struct value *fields = arena_new(reader->arena, struct value, count);
    reader->values_left -= count;
    set_name(variant->field_count ? VALUE_VARIANT : VALUE_ENUM, variant->name, out);
    out->members = fields;
    out->member_count = count;
    out->cut = count < variant->field_count;
    for (size_t i = 0; i < count; i++) {
        const struct member *field = &variant->fields[i];
        /* Rust numbers the fields of a tuple in this way. */
        fields[i].name = g_str_has_prefix(field->name ?: "__", "__") ? NULL : field->name;
        fields[i].type_name = field->type->name;
        reader_decode(reader, from, offset + field->offset, field->type, reach, &fields[i]);
    }
}

static bool is_plain_error(struct binary *binary, uint64_t type_address)
{
    const GArray *plain = go_plain_error_types(binary);
    for (size_t i = 0; i < plain->len; i++) {
        if (g_array_index(plain, uint64_t, i) == type_address)
            return true;
    }
    return false;
}

/* A value in an interface goes by the name of its type, as a variant does. */
static void decode_interface(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                             const struct type *interface, struct value *out)
{
    const struct value_source *source = reader->source;
    uint64_t description, data;
    if (!take_word(from, offset, WORD, &description))
        return;
    if (!description) {
        *out = (struct value){VALUE_POINTER, .name = out->name, .type_name = out->type_name};
        return;
    }
    if (!take_word(from, offset + WORD, WORD, &data) || !reader->values_left ||
        (type_contents(interface)->has_methods &&
         !memory_read(source->memory, description + GO_TABLE_TYPE_OFFSET, &description, WORD)))
        return;
    const struct type *type = go_type_at(interface->binary, description - source->bias);
    if (!type)
        return reader_decode_parts(reader, from, offset, interface, REACH_NOTHING, out);
    reader->values_left--;
    if (is_plain_error(interface->binary, description - source->bias)) {
        reader_read_target(reader, data, type_of_extent(CONTENTS_TEXT, &type_char, reader->arena), REACH_STRINGS, out);
        return;
    }
    struct value *held = arena_new(reader->arena, struct value, 1);
    held->type_name = type->name;
    if (go_type_is_direct(type))
        reader_decode(reader, from, offset + WORD, type, REACH_OBJECTS, held);
    else
        reader_read_target(reader, data, type, REACH_STRINGS, held);
    set_name(VALUE_VARIANT, type->name, out);
    out->members = held;
    out->member_count = 1;
}

void reader_decode_contents(struct reader *reader, const struct value_bytes *from, uint64_t offset,
                            const struct type *type, enum reach reach, struct value *out)
{
    const struct contents *contents = type_contents(type);
    uint64_t address;
    if (contents_have_extent(contents))
        decode_extent(reader, from, offset, contents, out);
    else if (contents->kind == CONTENTS_WRAPPER)
        reader_decode(reader, from, offset + contents->wrapped.offset, contents->wrapped.type, reach, out);
    else if (contents->kind == CONTENTS_VARIANTS)
        decode_variant(reader, from, offset, contents, reach, out);
    else if (contents->kind == CONTENTS_INTERFACE)
        decode_interface(reader, from, offset, type, out);
    else if (!take_word(from, offset + contents->pointer_offset, WORD, &address))
        return;
    else if (contents->kind == CONTENTS_FOREIGN)
        contents->foreign->read(contents->foreign, reader->source->memory, address, reader->arena, out);
    else
        reader_follow(reader, address + contents->target_offset, contents->pointer, true, reach, out);
}
