/* A value read from a target, in the program's own terms. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum value_kind {
    VALUE_UNAVAILABLE, /* JSON null */
    VALUE_SIGNED,
    VALUE_UNSIGNED,
    VALUE_BOOL,
    VALUE_FLOAT,
    VALUE_POINTER,
    VALUE_ENUM,   /* `text` is the enumerator; a number that has none is VALUE_SIGNED or VALUE_UNSIGNED */
    VALUE_STRING, /* `text` and `length`: the target's bytes */
    VALUE_STRUCT,
    VALUE_ARRAY,
    VALUE_WORD,    /* a register whose type is unknown: a signed number in JSON; in text, hexadecimal when large */
    VALUE_BYTES,   /* as a string, but shown in hexadecimal */
    VALUE_VARIANT, /* `text` names it, and it has members: a Rust enum with data, or what a Go interface holds */
};

struct value {
    enum value_kind kind;
    bool cut;              /* a string, struct or array of which only the start was read */
    const char *name;      /* NULL for an element of an array, and for a return value */
    const char *type_name; /* NULL if unknown */
    union {
        int64_t integer;
        uint64_t bits; /* also the address of a string or struct that was reached through a pointer */
        double real;
    };
    const char *text;
    size_t length;
    const struct value *members;
    size_t member_count;
};
