/* Builds forwards: a table first, then what it refers to, patching each reference as its target is placed. */
#include "schemas/flat.h"

#include <string.h>

_Static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "scalars are copied as they are");

struct packer {
    GByteArray *out;
    size_t start; /* of this buffer; alignment counts from here */
    size_t alignment;
};

static size_t pack_table(struct packer *packer, const struct flat_type *type, const char *object);

static size_t append_zeros(struct packer *packer, size_t size)
{
    size_t at = packer->out->len;
    g_byte_array_set_size(packer->out, at + size);
    memset(packer->out->data + at, 0, size);
    return at;
}

/* Pads until what comes after a header of this size is aligned. */
static void align(struct packer *packer, size_t alignment, size_t header)
{
    packer->alignment = MAX(packer->alignment, alignment);
    size_t padding = -(packer->out->len - packer->start + header) & (alignment - 1);
    if (padding)
        append_zeros(packer, padding);
}

static size_t append(struct packer *packer, const void *bytes, size_t size)
{
    size_t at = packer->out->len;
    g_byte_array_append(packer->out, bytes, size);
    return at;
}

static void put16(struct packer *packer, size_t at, uint16_t value)
{
    memcpy(packer->out->data + at, &value, sizeof(value));
}

static void put32(struct packer *packer, size_t at, uint32_t value)
{
    memcpy(packer->out->data + at, &value, sizeof(value));
}

static void refer(struct packer *packer, size_t from, size_t to)
{
    put32(packer, from, to - from);
}

static size_t append_count(struct packer *packer, uint32_t count, size_t element_alignment)
{
    align(packer, MAX(element_alignment, sizeof(count)), sizeof(count));
    return append(packer, &count, sizeof(count));
}

static size_t pack_string(struct packer *packer, const char *string)
{
    size_t length = strlen(string);
    size_t at = append_count(packer, length, 1);
    append(packer, string, length + 1);
    return at;
}

static size_t pack_vector(struct packer *packer, const struct flat_field *field, const char *elements, size_t count)
{
    size_t at = append_count(packer, count, field->alignment);
    if (field->kind != FLAT_STRING && field->kind != FLAT_TABLE) {
        append(packer, elements, count * field->size);
        return at;
    }
    size_t references = append_zeros(packer, count * field->size);
    for (size_t i = 0; i < count; i++) {
        size_t element = field->kind == FLAT_STRING ? pack_string(packer, ((const char *const *)elements)[i] ?: "")
                                                    : pack_table(packer, field->type, elements + i * field->type->size);
        refer(packer, references + i * field->size, element);
    }
    return at;
}

static bool is_scalar(const struct flat_field *field)
{
    return !field->vector && (field->kind == FLAT_SCALAR || field->kind == FLAT_BOOL);
}

static bool is_inline(const struct flat_field *field)
{
    return is_scalar(field) || (!field->vector && field->kind == FLAT_STRUCT);
}

static size_t count_of(const struct flat_field *field, const char *object)
{
    return *(const size_t *)(object + field->count_offset);
}

static const struct flat_union *union_of(const struct flat_field *field, const char *object)
{
    return (const struct flat_union *)(object + field->offset);
}

/* What a field holds, or NULL if it need not be written. */
static const void *contents(const struct flat_field *field, const char *object)
{
    static const max_align_t nothing;
    const void *place = object + field->offset;
    if (is_scalar(field))
        return memcmp(place, &field->default_bits, field->size) != 0 ? place : NULL;
    if (field->kind == FLAT_UNION)
        return flat_member_type(field->type, union_of(field, object)->kind) ? place : NULL;
    if (field->vector && !count_of(field, object))
        return field->required ? &nothing : NULL;
    return *(const void *const *)place;
}

static size_t pack_referent(struct packer *packer, const struct flat_field *field, const char *object)
{
    const void *referent = contents(field, object);
    if (field->vector)
        return pack_vector(packer, field, referent, count_of(field, object));
    if (field->kind == FLAT_STRING)
        return pack_string(packer, referent);
    if (field->kind == FLAT_UNION) {
        const struct flat_union *choice = referent;
        return pack_table(packer, flat_member_type(field->type, choice->kind), choice->member);
    }
    return pack_table(packer, field->type, referent);
}

static size_t pack_table(struct packer *packer, const struct flat_type *type, const char *object)
{
    size_t count = object ? type->field_count : 0;
    while (count && !contents(&type->fields[count - 1], object))
        count--;
    size_t vtable_size = flat_slot(count ? type->fields[count - 1].id + 1 : 0);
    align(packer, sizeof(int32_t), vtable_size);
    size_t vtable = append_zeros(packer, vtable_size + sizeof(int32_t));
    size_t table = vtable + vtable_size;
    put32(packer, table, vtable_size);
    put16(packer, vtable, vtable_size);

    size_t references[count + 1];
    for (size_t i = 0; i < count; i++) {
        const struct flat_field *field = &type->fields[i];
        const void *bytes = contents(field, object);
        references[i] = 0;
        if (!bytes)
            continue;
        if (field->kind == FLAT_UNION)
            put16(packer, vtable + flat_slot(field->id - 1), append(packer, &union_of(field, object)->kind, 1) - table);
        align(packer, is_inline(field) ? field->alignment : sizeof(uint32_t), 0);
        put16(packer, vtable + flat_slot(field->id), packer->out->len - table);
        if (is_inline(field))
            append(packer, bytes, field->size);
        else
            references[i] = append_zeros(packer, sizeof(uint32_t));
    }
    put16(packer, vtable + sizeof(uint16_t), packer->out->len - table);

    for (size_t i = 0; i < count; i++) {
        if (references[i])
            refer(packer, references[i], pack_referent(packer, &type->fields[i], object));
    }
    return table;
}

void flat_pack(const struct flat_type *type, const void *object, GByteArray *out)
{
    struct packer packer = {.out = out, .start = out->len, .alignment = sizeof(uint32_t)};
    append_zeros(&packer, FLAT_PREFIX_SIZE);
    size_t root = append_zeros(&packer, sizeof(uint32_t));
    if (type->identifier)
        append(&packer, type->identifier, FLAT_IDENTIFIER_SIZE);
    refer(&packer, root, pack_table(&packer, type, object));
    align(&packer, packer.alignment, 0);
    put32(&packer, packer.start, out->len - packer.start - FLAT_PREFIX_SIZE);
}
