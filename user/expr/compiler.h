/* Typing an expression and emitting its bytecode, in one walk of the tree. */
#pragma once

#include "expr/syntax.h"
#include "symbols/location.h"

enum operand_form {
    OPERAND_VALUE,   /* on the stack, extended to 64 bits as its type's sign says */
    OPERAND_ADDRESS, /* in memory, at the address on the stack */
    OPERAND_LOCATED, /* at `offset` in `location`; nothing is on the stack, here and below */
    OPERAND_STRING,  /* a literal */
    OPERAND_COMM,
};

/* What the code emitted for a node has produced. */
struct operand {
    enum operand_form form;
    const struct node *node;
    const struct type *type;
    const struct location *location;
    uint64_t offset;
    uint8_t bit_offset, bit_size; /* of a bit field */
    bool is_untyped;              /* a bare register: a long, which may also be compared with a string */
};

struct compiler {
    const struct expr *expr;
    const struct expr_scope *scope;
    struct arena *arena;
    GError **error;
    GArray *code;
    const struct type *expected; /* an enum whose names come first, since the other operand has that type */
    bool is_stopped;             /* the code is for a stopped thread, not for BPF */
    bool lacks_value;            /* the error is set, but the walk goes on, so that a mistake can replace it */

    /* While the code is for a return: */
    GArray *entry_code;
    struct variables results;
    unsigned saved_slots;
};

/* Reports a mistake at a node. */
void compiler_error_set(struct compiler *compiler, const struct node *node, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
#define compiler_fail(...) (compiler_error_set(__VA_ARGS__), error_returned())

/* Any form of operand. */
bool compile_node(struct compiler *compiler, const struct node *node, struct operand *out);

/* Makes it an OPERAND_VALUE. An array becomes a pointer to its start. */
bool compile_load(struct compiler *compiler, struct operand *operand);
bool compile_value(struct compiler *compiler, const struct node *node, struct operand *out);

/* Makes it an OPERAND_ADDRESS. */
bool compile_address(struct compiler *compiler, struct operand *operand);

/* Fails if a value was lacking or the code is too large for the machine. */
bool compiler_finish(struct compiler *compiler, const GArray *code, struct program *out);

/* The parts of compile_node(). */
bool compile_name(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_member(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_index(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_dereference(struct compiler *compiler, struct operand *operand);
bool compile_unary(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_binary(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_conditional(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_cast(struct compiler *compiler, const struct node *node, struct operand *out);

/* These go from a struct, a pointer to one or an array, whose code has been emitted, to a part of it. */
bool compile_member_of(struct compiler *compiler, const struct node *node, struct operand *out);
void compile_fixed_element(struct compiler *compiler, struct operand *array, uint64_t index);

/* Pushes whether an operand is the text of a string literal. */
bool compile_string_match(struct compiler *compiler, struct operand *operand, const struct token *literal);
