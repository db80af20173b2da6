/*
 * Named stacks, interned as a prefix tree: equal stacks are one pointer, and ids count up from 1 without gaps,
 * so a writer can keep what it derives from each in an array. All of it lives until the table is destroyed,
 * which a source announces with EVENT_FORGET_STACKS. Strings are the target's bytes, not yet made safe.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum frame_kind {
    FRAME_NATIVE,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_TRUNCATED, /* "[truncated]", the outermost frame of an incomplete stack */
};

enum frame_language {
    LANGUAGE_NONE,
    LANGUAGE_PYTHON,
    LANGUAGE_JAVA,
    LANGUAGE_JAVASCRIPT,
};

struct frame_module {
    uint32_t id;
    const char *name;
    const char *path;
    const char *build_id; /* hexadecimal, or empty */
};

struct frame {
    uint32_t id;
    enum frame_kind kind;
    bool inlined;                      /* into the next frame outward, which has the same address */
    const char *function;              /* never NULL */
    const struct frame_module *module; /* never NULL */
    uint64_t address;                  /* in the process: the pc, or in an outer frame the return address */
    uint64_t module_address;           /* the same place in the ELF file's own addresses */
    const char *file;                  /* NULL if unknown */
    uint32_t line;
    enum frame_language language; /* of a managed frame, which is FRAME_JIT, and has its runtime as its module */
};

/* A stack is its innermost node. NULL is the empty stack. */
struct stack {
    uint32_t id;
    uint32_t depth : 31;
    uint32_t is_incomplete : 1; /* its outermost frame is FRAME_TRUNCATED */
    const struct frame *frame;
    const struct stack *caller;
};

struct stack_table *stack_table_create(void);
void stack_table_destroy(struct stack_table *table);

/* About how many bytes the table holds. */
size_t stack_table_size(const struct stack_table *table);

/* These copy the strings, and ignore the id that they are given. */
const struct frame_module *stack_table_module(struct stack_table *table, const struct frame_module *module);
const struct frame *stack_table_frame(struct stack_table *table, const struct frame *frame);

const struct stack *stack_table_push(struct stack_table *table, const struct stack *caller, const struct frame *frame);

/* The stack of one FRAME_TRUNCATED, on which an incomplete one is built. */
const struct stack *stack_table_truncated(struct stack_table *table);
bool stack_is_incomplete(const struct stack *stack);

/*
 * Whether a frame is left out of views for people, as an interpreter's own between two managed ones. Ask for each frame
 * of a stack, innermost first, with one `fold` that starts as zeros.
 */
struct stack_fold {
    const struct frame *inner; /* the last managed frame, while another lies further out */
};

bool stack_folds_away(struct stack_fold *fold, const struct stack *node);

/*
 * A function's first or last instruction may belong to one inlined into it, which has no part in a call or a return.
 * This drops such frames. `function` may end in parameters; if it is not at the innermost address, nothing is dropped.
 */
const struct stack *stack_from_function(const struct stack *stack, const char *function);
