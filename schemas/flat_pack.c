/* Builds forwards: a table first, then what it refers to, patching each reference as its target is placed. */
#include "schemas/flat.h"

#include <string.h>

_Static_assert(G_BYTE_ORDER == G_LITTLE_ENDIAN, "scalars are copied as they are");

enum {
    SMALLEST_ROOM = 512
};

/*
 * `out` is grown and zeroed ahead, and cut back at the end, since a call into GLib for each field would be most of the
 * cost.
 */
struct packer {
    GByteArray *out;
    size_t start; /* of this buffer; alignment counts from here */
    size_t end;   /* of what has been packed */
    size_t alignment;
};

static size_t pack_table(struct packer *packer, const struct flat_type *type, const char *object);

static void make_room(struct packer *packer)
{
    size_t zeroed = packer->out->len;
    g_byte_array_set_size(packer->out, packer->end + MAX((packer->end - packer->start) / 2, SMALLEST_ROOM));
    memset(packer->out->data + zeroed, 0, packer->out->len - zeroed);
}

static inline size_t append_zeros(struct packer *packer, size_t size)
{
    size_t at = packer->end;
    packer->end += size;
    if (G_UNLIKELY(packer->end > packer->out->len))
        make_room(packer);
    return at;
}

/* Pads until what comes after a header of this size is aligned. */
static inline void align(struct packer *packer, size_t alignment, size_t header)
{
    packer->alignment = MAX(packer->alignment, alignment);
    append_zeros(packer, -(packer->end - packer->start + header) & (alignment - 1));
}

static inline size_t append(struct packer *packer, const void *bytes, size_t size)
{
    size_t at = append_zeros(packer, size);
    memcpy(packer->out->data + at, bytes, size);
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

/* Each size is a case of its own, so that none is a call. */
static inline uint64_t bits_of(const void *scalar, size_t size)
{
    uint64_t bits = 0;
    if (size == sizeof(uint64_t))
        memcpy(&bits, scalar, sizeof(uint64_t));
    else if (size == sizeof(uint32_t))
        memcpy(&bits, scalar, sizeof(uint32_t));
    else if (size == sizeof(uint16_t))
        memcpy(&bits, scalar, sizeof(uint16_t));
    else
        memcpy(&bits, scalar, sizeof(uint8_t));
    return bits;
}

/* What a field holds, or NULL if it need not be written. */
static inline const void *contents(const struct flat_field *field, const char *object)
{
    static const max_align_t nothing;
    const void *place = object + field->offset;
    if (is_scalar(field))
        return bits_of(place, field->size) != field->default_bits ? place : NULL;
    if (field->kind == FLAT_UNION)
        return flat_member_type(field->type, union_of(field, object)->kind) ? place : NULL;
    if (field->vector && !count_of(field, object))
        return field->required ? &nothing : NULL;
    return *(const void *const *)place;
}

static size_t pack_referent(struct packer *packer, const struct flat_field *field, const char *object,
                            const void *referent)
{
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

/* A field that is written. */
struct present {
    const struct flat_field *field;
    const void *contents;
    size_t reference; /* where it lies, if the contents lie elsewhere; or 0 */
};

static void pack_field(struct packer *packer, struct present *present, size_t vtable, size_t table)
{
    const struct flat_field *field = present->field;
    if (field->kind == FLAT_UNION) {
        const struct flat_union *choice = present->contents;
        put16(packer, vtable + flat_slot(field->id - 1), append(packer, &choice->kind, 1) - table);
    }
    size_t at;
    if (is_inline(field)) {
        align(packer, field->alignment, 0);
        at = append(packer, present->contents, field->size);
    } else {
        align(packer, sizeof(uint32_t), 0);
        at = present->reference = append_zeros(packer, sizeof(uint32_t));
    }
    put16(packer, vtable + flat_slot(field->id), at - table);
}

static size_t pack_table(struct packer *packer, const struct flat_type *type, const char *object)
{
    struct present fields[type->field_count + 1];
    size_t count = 0;
    for (size_t i = 0; object && i < type->field_count; i++) {
        const void *held = contents(&type->fields[i], object);
        if (held)
            fields[count++] = (struct present){.field = &type->fields[i], .contents = held};
    }
    size_t vtable_size = flat_slot(count ? fields[count - 1].field->id + 1 : 0);
    align(packer, sizeof(int32_t), vtable_size);
    size_t vtable = append_zeros(packer, vtable_size + sizeof(int32_t));
    size_t table = vtable + vtable_size;
    put32(packer, table, vtable_size);
    put16(packer, vtable, vtable_size);

    for (size_t i = 0; i < count; i++)
        pack_field(packer, &fields[i], vtable, table);
    put16(packer, vtable + sizeof(uint16_t), packer->end - table);

    for (size_t i = 0; i < count; i++) {
        if (fields[i].reference)
            refer(packer, fields[i].reference, pack_referent(packer, fields[i].field, object, fields[i].contents));
    }
    return table;
}

void flat_pack(const struct flat_type *type, const void *object, GByteArray *out)
{
    struct packer packer = {.out = out, .start = out->len, .end = out->len, .alignment = sizeof(uint32_t)};
    append_zeros(&packer, FLAT_PREFIX_SIZE);
    size_t root = append_zeros(&packer, sizeof(uint32_t));
    if (type->identifier)
        append(&packer, type->identifier, FLAT_IDENTIFIER_SIZE);
    refer(&packer, root, pack_table(&packer, type, object));
    align(&packer, packer.alignment, 0);
    put32(&packer, packer.start, packer.end - packer.start - FLAT_PREFIX_SIZE);
    g_byte_array_set_size(out, packer.end);
}
