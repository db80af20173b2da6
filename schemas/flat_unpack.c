/* Verifies while it copies, so what it returns never points into the buffer. */
#include "schemas/flat.h"

#include <string.h>

/* Many references can share one child, and each gets a copy of it. This much memory for each byte is the limit. */
enum {
    MAX_EXPANSION = 64,
    MIN_ALLOWANCE = 64 << 10,
};

struct unpacker {
    const uint8_t *bytes;
    size_t size;
    struct arena *arena;
    size_t allowance;
    unsigned depth;
    const char *fault;
    const char *field; /* the last that was begun, for the error */
};

struct table {
    size_t at, vtable, vtable_size;
};

static bool unpack_table(struct unpacker *in, const struct flat_type *type, size_t at, char *object);

static bool refuse(struct unpacker *in, const char *fault)
{
    in->fault = fault;
    return false;
}

static bool check(struct unpacker *in, size_t at, size_t size, size_t alignment)
{
    if (at > in->size || size > in->size - at)
        return refuse(in, "it lies outside the buffer");
    return at % alignment == 0 || refuse(in, "it is misaligned");
}

static bool read_scalar(struct unpacker *in, size_t at, void *value, size_t size)
{
    if (!check(in, at, size, size))
        return false;
    memcpy(value, in->bytes + at, size);
    return true;
}

static bool follow(struct unpacker *in, size_t *at)
{
    uint32_t distance;
    if (!read_scalar(in, *at, &distance, sizeof(distance)))
        return false;
    *at += distance;
    return distance != 0 || refuse(in, "it refers to itself");
}

static void *allocate(struct unpacker *in, size_t size)
{
    size_t cost = size + sizeof(max_align_t);
    if (cost > in->allowance) {
        refuse(in, "its shared parts expand to too much");
        return NULL;
    }
    in->allowance -= cost;
    return arena_alloc(in->arena, 1, size);
}

static void *copy(struct unpacker *in, size_t at, size_t size, size_t alignment)
{
    void *bytes = check(in, at, size, alignment) ? allocate(in, size) : NULL;
    return bytes ? memcpy(bytes, in->bytes + at, size) : NULL;
}

static const char *unpack_string(struct unpacker *in, size_t at)
{
    uint32_t length;
    if (!follow(in, &at) || !read_scalar(in, at, &length, sizeof(length)))
        return NULL;
    const char *string = copy(in, at + sizeof(length), (size_t)length + 1, 1);
    if (!string || memchr(string, 0, (size_t)length + 1) == string + length)
        return string;
    refuse(in, "a string does not end at its first NUL");
    return NULL;
}

static void *unpack_child(struct unpacker *in, const struct flat_type *type, size_t at)
{
    char *child = allocate(in, type->size);
    return child && unpack_table(in, type, at, child) ? child : NULL;
}

static const void *unpack_vector(struct unpacker *in, const struct flat_field *field, size_t at, size_t *count)
{
    uint32_t length;
    if (!follow(in, &at) || !read_scalar(in, at, &length, sizeof(length)))
        return NULL;
    *count = length;
    at += sizeof(length);
    /* Some builders align an empty vector only for its count. */
    if (!check(in, at, *count * field->size, length ? field->alignment : 1))
        return NULL;
    if (field->kind == FLAT_STRING) {
        const char **strings = allocate(in, *count * sizeof(*strings));
        for (size_t i = 0; strings && i < *count; i++) {
            strings[i] = unpack_string(in, at + i * field->size);
            if (!strings[i])
                return NULL;
        }
        return strings;
    }
    if (field->kind == FLAT_TABLE) {
        char *tables = allocate(in, *count * field->type->size);
        for (size_t i = 0; tables && i < *count; i++) {
            if (!unpack_table(in, field->type, at + i * field->size, tables + i * field->type->size))
                return NULL;
        }
        return tables;
    }
    uint8_t *elements = copy(in, at, *count * field->size, 1);
    for (size_t i = 0; elements && field->kind == FLAT_BOOL && i < *count; i++)
        elements[i] = elements[i] != 0;
    return elements;
}

/* 0 if the field is absent. */
static size_t locate(const struct unpacker *in, const struct table *table, unsigned id)
{
    uint16_t offset = 0;
    if (flat_slot(id) < table->vtable_size)
        memcpy(&offset, in->bytes + table->vtable + flat_slot(id), sizeof(offset));
    return offset ? table->at + offset : 0;
}

static bool unpack_union(struct unpacker *in, const struct table *table, const struct flat_field *field,
                         struct flat_union *out)
{
    size_t kind_at = locate(in, table, field->id - 1), at = locate(in, table, field->id);
    if (kind_at && !read_scalar(in, kind_at, &out->kind, sizeof(out->kind)))
        return false;
    const struct flat_type *type = flat_member_type(field->type, out->kind);
    if (!type)
        return true;
    if (!at)
        return refuse(in, "it has a kind but no value");
    out->member = unpack_child(in, type, at);
    return out->member;
}

static bool unpack_field(struct unpacker *in, const struct table *table, const struct flat_field *field, char *object)
{
    void *place = object + field->offset;
    const void **pointer = place;
    size_t at = locate(in, table, field->id);
    in->field = field->name;
    if (!at && field->required)
        return refuse(in, "it is required but absent");
    if (field->kind == FLAT_UNION)
        return unpack_union(in, table, field, place);
    if (!at) {
        if (field->default_bits)
            memcpy(place, &field->default_bits, field->size);
        return true;
    }
    if (field->vector) {
        *pointer = unpack_vector(in, field, at, (size_t *)(object + field->count_offset));
    } else if (field->kind == FLAT_STRING) {
        *pointer = unpack_string(in, at);
    } else if (field->kind == FLAT_TABLE) {
        *pointer = unpack_child(in, field->type, at);
    } else if (field->kind == FLAT_STRUCT) {
        *pointer = copy(in, at, field->size, field->alignment);
    } else {
        if (!read_scalar(in, at, place, field->size))
            return false;
        if (field->kind == FLAT_BOOL)
            *(bool *)place = in->bytes[at] != 0;
        return true;
    }
    return *pointer;
}

/* `at` is where the reference to the table lies. */
static bool unpack_table(struct unpacker *in, const struct flat_type *type, size_t at, char *object)
{
    int32_t distance;
    uint16_t vtable_size;
    if (!follow(in, &at) || !read_scalar(in, at, &distance, sizeof(distance)))
        return false;
    size_t vtable = at - distance;
    if (!read_scalar(in, vtable, &vtable_size, sizeof(vtable_size)) || !check(in, vtable, vtable_size, 1))
        return false;
    if (vtable_size < flat_slot(0) || vtable_size % sizeof(uint16_t))
        return refuse(in, "its vtable has an impossible size");
    if (++in->depth > FLAT_MAX_DEPTH)
        return refuse(in, "it is nested too deeply");
    struct table table = {.at = at, .vtable = vtable, .vtable_size = vtable_size};
    for (size_t i = 0; i < type->field_count; i++) {
        if (!unpack_field(in, &table, &type->fields[i], object))
            return false;
    }
    in->depth--;
    return true;
}

static void *unpack_root(struct unpacker *in, const struct flat_type *type)
{
    size_t identifier = FLAT_PREFIX_SIZE + sizeof(uint32_t);
    if (in->size < identifier + FLAT_IDENTIFIER_SIZE || flat_size(in->bytes) != in->size)
        refuse(in, "its size is wrong");
    else if (type->identifier && memcmp(in->bytes + identifier, type->identifier, FLAT_IDENTIFIER_SIZE) != 0)
        refuse(in, "its file identifier is wrong");
    else
        return unpack_child(in, type, FLAT_PREFIX_SIZE);
    return NULL;
}

void *flat_unpack(const struct flat_type *type, const void *bytes, size_t size, struct arena *arena, GError **error)
{
    struct unpacker in = {
        .bytes = bytes,
        .size = size,
        .arena = arena,
        .allowance = size * MAX_EXPANSION + MIN_ALLOWANCE,
        .field = "the root",
    };
    void *object = unpack_root(&in, type);
    if (!object)
        error_set(error, STATUS_INVALID_ARGUMENT, "malformed %s, at %s: %s", type->name, in.field, in.fault);
    return object;
}

size_t flat_size(const void *prefix)
{
    uint32_t rest;
    memcpy(&rest, prefix, sizeof(rest));
    return (size_t)rest + FLAT_PREFIX_SIZE;
}

const struct flat_type *flat_member_type(const struct flat_type *type, uint8_t kind)
{
    for (size_t i = 0; i < type->field_count; i++) {
        if (type->fields[i].id == kind)
            return type->fields[i].type;
    }
    return NULL;
}
