/*
 * FlatBuffers for C. generate.py turns each schemas/NAME.fbs into NAME.fbs.h: plain structs, and a descriptor of each
 * from which the two functions here pack and unpack them. In namespace snag.rpc:
 *
 *     table FooBar, struct FooBar    struct rpc_foo_bar; for a table also its descriptor, rpc_foo_bar_type
 *     enum Mode { ToLine }           enum rpc_mode { RPC_MODE_TO_LINE }; a field has the underlying integer type
 *     union Call { FooBar }          struct rpc_call { kind: RPC_CALL_FOO_BAR; const struct rpc_foo_bar *foo_bar }
 *     name: string                   const char *name; NULL if absent. Bytes that may hold a NUL need [ubyte].
 *     name: FooBar                   const struct rpc_foo_bar *name; NULL if absent
 *     name: [T]                      const T *name; size_t name_count. Tables and structs lie side by side.
 *
 * What is in namespace snag itself starts with wire_.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

enum {
    FLAT_PREFIX_SIZE = 4,
    FLAT_IDENTIFIER_SIZE = 4,
    FLAT_MAX_DEPTH = 64,
};

enum flat_kind {
    FLAT_SCALAR,
    FLAT_BOOL,
    FLAT_STRUCT,
    FLAT_STRING,
    FLAT_TABLE,
    FLAT_UNION,
};

struct flat_field {
    const char *name;
    enum flat_kind kind; /* of the elements, for a vector */
    bool vector;
    bool required;
    uint16_t id;                  /* a union's kind has the id before this */
    uint16_t size, alignment;     /* in the buffer: of the field, or of an element */
    size_t offset, count_offset;  /* in the C struct */
    uint64_t default_bits;        /* of a scalar */
    const struct flat_type *type; /* of a table or a union */
};

/*
 * A table, with its fields in the order of their ids; or a union, with a field for each member, whose id is its kind.
 */
struct flat_type {
    const char *name;
    size_t size;            /* of the C struct */
    const char *identifier; /* of the file whose root it is; or NULL */
    const struct flat_field *fields;
    size_t field_count;
};

/* How every generated union is laid out. */
struct flat_union {
    uint8_t kind;
    const void *member;
};

/* The table of a union's kind; NULL for none, or for one that the schema does not have. */
const struct flat_type *flat_member_type(const struct flat_type *type, uint8_t kind);

/* Where a vtable says at which offset of the table a field lies. */
static inline size_t flat_slot(unsigned id)
{
    return (2 + id) * sizeof(uint16_t);
}

/* Appends one size-prefixed buffer. A union with a kind and a NULL member gets a table of defaults. */
void flat_pack(const struct flat_type *type, const void *object, GByteArray *out);

/*
 * Verifies a buffer, its size prefix included, and copies it into the arena. Absent fields get their defaults.
 * A union of a kind that this build does not know keeps the kind, and has a NULL member. Time and memory are
 * bounded by a multiple of the size. Fails with STATUS_INVALID_ARGUMENT.
 */
void *flat_unpack(const struct flat_type *type, const void *bytes, size_t size, struct arena *arena, GError **error);

/* The size, prefix included, of the buffer that starts with these FLAT_PREFIX_SIZE bytes. */
size_t flat_size(const void *prefix);
