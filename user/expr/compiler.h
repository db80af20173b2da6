/* Typing an expression and emitting its bytecode, in one walk of the tree. */
#pragma once

#include "expr/containers.h"
#include "expr/syntax.h"

enum {
    MAX_LISTED_NAMES = 24,
    MAX_UNWRAPPED = 4,
};

enum operand_form {
    OPERAND_VALUE,   /* on the stack, extended to 64 bits as its type's sign says */
    OPERAND_ADDRESS, /* in memory, at the address on the stack */
    OPERAND_LOCATED, /* at `offset` in `location`; nothing is on the stack, here and below */
    OPERAND_STRING,  /* a constant: `text` */
    OPERAND_COMM,
    OPERAND_CALLER,
    OPERAND_CGROUP,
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
    size_t code_start;            /* where its own code begins */
    const char *text;
    size_t text_length;
};

struct compiler;
typedef bool node_compiler(struct compiler *compiler, const struct node *node, struct operand *out);

struct compiler {
    node_compiler *descend; /* compile_any_node(), which its parts are given so that they need not know each other */
    const struct expr *expr;
    const struct expr_scope *scope;
    struct arena *arena;
    GError **error;
    GArray *code;
    const struct type *expected; /* an enum whose names come first, since the other operand has that type */
    bool is_stopped;             /* the code is for a stopped thread, not for BPF */
    bool lacks_value;            /* the error is set, but the walk goes on, so that a mistake can replace it */
    struct keeping *keeping;     /* while the code is for the end of a call; otherwise NULL */
};

/* Reports a mistake at a node. */
void compiler_error_set(struct compiler *compiler, const struct node *node, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
#define compiler_fail(...) (compiler_error_set(__VA_ARGS__), error_returned())

bool compiler_refuse_size(struct compiler *compiler);
bool compiler_check_saved_slots(struct compiler *compiler, const struct keeping *keeping, const struct node *node);

/* Pushes a stand-in for a value that is not there, so that the rest is still checked. `reason` may be NULL. */
void compiler_lack(struct compiler *compiler, const struct operand *operand, const char *reason);

/* Adds to a list for a message, which ends in "..." when it has grown long. `name` may be NULL. */
void compiler_list_name(GString *list, size_t *count, const char *name);

/* Takes the code from `start` on out again. */
struct program compiler_cut(struct compiler *compiler, size_t start);

/* Any form of operand. */
node_compiler compile_any_node;

static inline bool compile_node(struct compiler *compiler, const struct node *node, struct operand *out)
{
    return compiler->descend(compiler, node, out);
}

/* Makes it an OPERAND_VALUE. An array becomes a pointer to its start. */
bool compile_load(struct compiler *compiler, struct operand *operand);

static inline bool compile_value(struct compiler *compiler, const struct node *node, struct operand *out)
{
    return compile_node(compiler, node, out) && compile_load(compiler, out);
}

/* Makes it an OPERAND_ADDRESS. */
bool compile_address(struct compiler *compiler, struct operand *operand);

/* Fails if a value was lacking or the code is too large for the machine. */
bool compiler_finish(struct compiler *compiler, const GArray *code, struct program *out);

/* Emits nothing. Of a sizeof, it gives the type that is measured. NULL with the error set. */
const struct type *compile_type_of(struct compiler *compiler, const struct node *node);

/* The parts of compile_any_node(). */
bool compile_name(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_member(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_index(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_dereference(struct compiler *compiler, struct operand *operand);
bool compile_unary(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_binary(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_conditional(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_cast(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_call(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_sizeof(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_array_view(struct compiler *compiler, const struct node *node, struct operand *out);
bool compile_glob(struct compiler *compiler, const struct node *node, struct operand *out);

/* False, without an error, unless PACKAGE.NAME is a variable of a Go program. */
bool compile_go_global(struct compiler *compiler, const struct node *package, const char *name, struct operand *out);

/* Whether it is the name of a parameter or a local. */
bool compile_names_variable(const struct compiler *compiler, const struct node *node);

/* The type of a cast, or NULL with the error set; and a type by its name, or NULL. */
const struct type *compile_type(struct compiler *compiler, const struct node *node);
const struct type *compile_find_type(struct compiler *compiler, const char *name);

/* Pushes up to eight of an operand's bytes. An address stays below them, until it is dropped. */
void compile_bytes(struct compiler *compiler, const struct operand *operand, uint64_t skip, size_t size);
void compile_drop_address(struct compiler *compiler, const struct operand *operand);

/* These go from a struct, a pointer to one or an array, whose code has been emitted, to a part of it. */
bool compile_member_of(struct compiler *compiler, const struct node *node, struct operand *out);
void compile_fixed_element(struct compiler *compiler, struct operand *array, uint64_t index);

/* standard.c. This makes an OPERAND_ADDRESS an OPERAND_LOCATED, whose code is repeated for each read of it. */
struct place compile_place(struct compiler *compiler, struct operand *operand);
void compile_become(struct operand *operand, const struct type *type, const struct location *location, uint64_t offset);
bool compile_standard_load(struct compiler *compiler, struct operand *operand);
bool compile_element(struct compiler *compiler, const struct node *subscript, struct operand *operand);

/* Goes to the only field of a variant, or to a struct of them all. */
void compile_variant(struct compiler *compiler, struct operand *operand, size_t index);

enum unwrapping {
    UNWRAP_POINTERS, /* references and smart pointers to standard types, and wrappers */
    UNWRAP_AS_SHOWN, /* also a C++ optional */
    UNWRAP_ALL,      /* also any pointer to a standard type, and any option */
};

bool compile_unwrap(struct compiler *compiler, struct operand *operand, enum unwrapping how);

/* text.c. Whether it is shown as text; a bare register can be used as that too. */
bool operand_is_text(const struct operand *operand);

/* Makes at most `limit` of its bytes the machine's text. */
bool compile_text(struct compiler *compiler, struct operand *operand, size_t limit);

/* Pushes a word that is the same for equal texts. */
bool compile_text_hash(struct compiler *compiler, struct operand *operand);

/* Pushes whether an operand is the text of a string literal. */
bool compile_string_match(struct compiler *compiler, struct operand *operand, const struct token *literal);
