/*
 * Reading variables. At a probe, BPF runs the fetch program, which copies the memory that values_read() will ask
 * for; at a stop, the same reader has the live process. What it cannot get is unavailable, never guessed.
 */
#pragma once

#include "events/value.h"
#include "expr/expr.h"

/* `keeps` comes first in it: see struct answer. */
struct program values_compile_fetch(struct program keeps, struct variables variables, struct arena *arena);

/* The general registers that showing these variables needs, and whether it needs memory. */
struct program_inputs values_inputs(struct program keeps, struct variables variables);

/* One value for each variable. */
struct value *values_read(struct variables variables, const struct value_source *source, struct arena *arena);

/* An integer, an enum or a pointer, which is not followed. `type` is NULL for a bare register. */
struct value value_of_word(const struct type *type, uint64_t word);

/* The value of an expression in a frame of a stopped thread: any type, floating point and structs included. */
bool values_evaluate(const struct expr *expr, const struct expr_scope *scope, const struct value_source *source,
                     struct arena *arena, struct value *out, GError **error);

/* Where in memory the variable, member or element is that an expression names, and its type. */
bool values_find_address(const struct expr *expr, const struct expr_scope *scope, const struct value_source *source,
                         struct arena *arena, uint64_t *address, const struct type **type, GError **error);

/* Part of an assignment: bytes for memory, or for the start of a register. */
struct value_write {
    enum {
        WRITE_MEMORY,
        WRITE_REGISTER,
        WRITE_VECTOR_REGISTER
    } kind;
    uint64_t where; /* an address, or a register's number */
    const uint8_t *bytes;
    size_t size;
};

/* A new array of struct value_write that makes `place` equal `value`, converted as C would. It writes nothing. */
GArray *values_plan_assignment(const struct expr *place, const struct expr *value, const struct expr_scope *scope,
                               const struct value_source *source, struct arena *arena, GError **error);
