/* A program's types, without typedefs and qualifiers but for the name. Those from DWARF live as long as the binary. */
#pragma once

#include "base/arena.h"
#include "symbols/binary.h"

enum type_kind {
    TYPE_OPAQUE, /* void, a function, a struct that is only declared, or something that cannot be shown */
    TYPE_INTEGER,
    TYPE_BOOL,
    TYPE_ENUM,
    TYPE_FLOAT,
    TYPE_POINTER,
    TYPE_STRUCT, /* also a class, a union and a complex number */
    TYPE_ARRAY,
};

/* C++ passes a class that is not trivial to copy or destroy through a hidden pointer. In rising order of rank. */
enum type_passing {
    PASSED_BY_VALUE,
    PASSED_UNKNOWN,
    PASSED_BY_REFERENCE,
};

struct member {
    const char *name; /* NULL for an anonymous struct or union */
    const struct type *type;
    uint64_t offset;
    uint8_t bit_offset; /* of a bit field, within the byte at `offset` */
    uint8_t bit_size;   /* 0 for any other member */
    bool is_base;
};

struct enumerator {
    const char *name;
    uint64_t value; /* extended to 64 bits as the enum's sign says */
};

struct type {
    enum type_kind kind;
    const char *name;
    uint64_t size;
    uint64_t alignment; /* for a struct, at most this: DWARF does not say whether it is packed */
    bool is_signed;
    bool is_char; /* plain char, of which strings are made */
    bool is_reference, is_union, is_vector, is_complex;
    bool leads_to_value;      /* a pointer that is shown by its target, whatever that is: a reference, or Rust's Box */
    bool is_shown_as_address; /* a pointer whose target is not, unless that is a string */
    bool has_variants;        /* in place of members */
    bool lacks_contents;
    const struct contents *contents; /* ask type_contents() */
    enum type_passing passing;
    size_t count; /* of members, enumerators or elements */
    const struct member *members;
    const struct enumerator *enumerators;
    const struct type *target; /* an array's element; for a pointer, ask type_target() */
    struct binary *binary;
    Dwarf_Die die;
};

extern const struct type type_void, type_bool, type_char, type_double;

/* `size` is 1, 2, 4 or 8. */
const struct type *type_integer(size_t size, bool is_signed);
const struct type *type_pointer_to(const struct type *target, struct arena *arena);

/* `size` is that of the whole array. */
const struct type *type_array_of(const struct type *element, uint64_t size, struct arena *arena);

const struct type *type_from_die(struct binary *binary, Dwarf_Die *die);

/* For what is to live as long as the binary's types. */
struct arena *type_arena(struct binary *binary);

/* The type of a variable, a member or a function's result. */
const struct type *type_of(struct binary *binary, Dwarf_Die *owner);

/* What a pointer points to. It is read on first use, so that one type does not pull in all the others. */
const struct type *type_target(const struct type *pointer);

/* Whether it is an integer, bool, enum or pointer that fits a register. */
static inline bool type_is_word(const struct type *type)
{
    return type->size - 1 < 8 &&
           (type->kind == TYPE_POINTER || (type->kind >= TYPE_INTEGER && type->kind <= TYPE_ENUM));
}

/* Extends the low `bits` (1 to 64) of a word to all of it. */
static inline uint64_t word_extend(uint64_t word, unsigned bits, bool is_signed)
{
    unsigned unused = (64 - bits) & 63;
    return is_signed ? (uint64_t)((int64_t)(word << unused) >> unused) : word << unused >> unused;
}

/* C's declaration of `name`, which may be empty, with a type (NULL for void): "int (*name)[4]". Caller frees. */
char *type_declaration(Dwarf_Die *type, const char *name);

/* The same for a function's result and parameters. */
char *type_function_declaration(Dwarf_Die *function, const char *name);

/* Its name, and the members or enumerators of it or of what it points to, on several lines. Caller frees. */
char *type_definition(const struct type *type);
