/*
 * One unit of what a runtime has announced: an ELF object, a named range of code, or a bytecode file. It is a copy,
 * changes only by learning its code, and is counted by reference. Every address is the process's, also in its binary.
 */
#pragma once

#include "base/memory.h"
#include "events/event.h"
#include "registry/publish/range_object.h"
#include "symbols/binary.h"

enum {
    JIT_MAX_OBJECT_BYTES = 64 << 20,
    JIT_MAX_NAME_BYTES = 4096,
};
#define JIT_MAX_RANGE_BYTES (UINT64_C(1) << 32)

struct jit_symbol {
    const char *name; /* demangled where it came from an ELF object */
    uint64_t address, size;
    unsigned flags; /* enum jit_flags */
};

struct jit_line {
    uint64_t address;
    const char *file;
    uint32_t line;
};

struct jit_object {
    grefcount references;
    enum jit_source source;
    bool is_bytecode;
    bool is_whole_elf; /* the runtime made the ELF object, which may have DWARF */
    bool has_cfi;      /* or may have */
    bool has_code;     /* the instructions are in its binary */
    bool has_looked_for_code;
    const char *name;           /* of its first callable symbol, or else its first */
    struct jit_symbol *symbols; /* in address order; a bytecode file has one, which covers it */
    size_t symbol_count;
    struct jit_line *lines; /* in address order; only jitdump gives them in this form */
    size_t line_count;
    GBytes *contents;      /* private */
    struct binary *binary; /* private */
};

/* NULL if the bytes are no usable ELF object. */
struct jit_object *jit_object_from_elf(enum jit_source source, GBytes *elf);

/* NULL for an empty or impossible range. The lines, in any order, are copied. */
struct jit_object *jit_object_from_range(enum jit_source source, const struct code_description *code,
                                         const struct jit_line *lines, size_t line_count);

struct jit_object *jit_object_from_bytecode(enum jit_source source, uint64_t address, GBytes *file);

/* The name and lines of an object made from a range, at another address. */
struct jit_object *jit_object_moved(const struct jit_object *object, uint64_t address);

struct jit_object *jit_object_ref(struct jit_object *object);
void jit_object_unref(struct jit_object *object);
DEFINE_AUTO(jit_object, jit_object_unref)

/* Gives a range that came without its instructions those that are in memory now. Only the first call does anything. */
void jit_object_learn_code(struct jit_object *object, const struct memory *memory);

/* The bytecode file or the ELF object, which is made up for a range. Borrowed. */
GBytes *jit_object_contents(struct jit_object *object);

/* Opened on first use, since most objects are never in a stack. NULL for bytecode. Borrowed. */
struct binary *jit_object_binary(struct jit_object *object);

/* The callable symbol, and the line, that cover an address; or NULL. */
const struct jit_symbol *jit_object_function_at(const struct jit_object *object, uint64_t address);
const struct jit_line *jit_object_line_at(const struct jit_object *object, uint64_t address);
