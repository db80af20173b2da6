/* Reading V8 as node 18 to 24 have it. All of its memory is untrusted, and may change during a read. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "bpf/trail.h"
#include "symbols/binary.h"

/* Offsets from an object's start, indices in its arrays, and the types that maps tell. */
struct v8_layout {
    struct v8_recipe recipe;
    uint16_t shared_type, scope_type, bytecode_type, code_type;
    uint16_t stream_type; /* 0 where instructions follow their Code object itself */
    uint16_t shared_name, scope_variables, bytecode_start, bytecode_positions;
    uint16_t code_flags, code_deoptimization, code_positions, header_size, baseline_kind;
    uint16_t literals_index, shared_index, inlinings_index;
};

/* NULL for a file that has no V8 in it; and with the error set, for a version that snag does not read. */
const struct v8_layout *v8_layout_of(struct binary *binary, GError **error);

/* The size of each bytecode at the three widths of operands, row by row. Empty if the file has no such table. */
struct v8_bytecode_sizes {
    size_t count;
    uint8_t sizes[3 * 256];
};

const struct v8_bytecode_sizes *v8_bytecode_sizes_of(struct binary *binary);

/* Objects are given as V8 points to them, with a tag in the lowest bit. */
struct v8_heap {
    const struct v8_layout *layout;
    const struct memory *memory;
};

static inline uint64_t v8_field(const struct v8_heap *heap, uint64_t object, uint64_t offset)
{
    return memory_word(heap->memory, object - 1 + offset);
}

static inline int32_t v8_small_integer(uint64_t word)
{
    return (int32_t)(word >> 32);
}

/* 0 is also the type of one kind of string. */
uint16_t v8_type(const struct v8_heap *heap, uint64_t object);

struct v8_function {
    char *name;
    uint64_t script;    /* 0 for a builtin */
    int32_t start, end; /* in the script's source; the end is 0 if unknown */
};

/* From a SharedFunctionInfo. The caller frees the name. */
bool v8_read_function(const struct v8_heap *heap, uint64_t shared, struct v8_function *function);

struct v8_script {
    char *name;
    int32_t line_offset;
    GArray *line_starts; /* uint32_t; NULL if the source cannot be read */
};

struct v8_script *v8_script_read(const struct v8_heap *heap, uint64_t address);
void v8_script_destroy(struct v8_script *script);
/* 0 if unknown. */
uint32_t v8_script_line(const struct v8_script *script, int32_t position);

enum v8_code_kind {
    V8_STUB,
    V8_REGEXP,
    V8_BASELINE,
    V8_OPTIMIZED,
};

struct v8_code {
    enum v8_code_kind kind;
    uint64_t header, start;             /* where the object that has the instructions begins, and where they do */
    uint64_t deoptimization, positions; /* baseline code has its bytecode in place of the first */
};

/* `header` is not tagged. */
bool v8_read_code(const struct v8_heap *heap, uint64_t header, struct v8_code *code);
/* Looks back from a pc, by at most `reach` bytes, for the code that has it. */
bool v8_find_code(const struct v8_heap *heap, uint64_t pc, uint64_t reach, struct v8_code *code);
/* The SharedFunctionInfo that optimised code was made for, or 0. */
uint64_t v8_code_function(const struct v8_heap *heap, const struct v8_code *code);

/* Whether baseline code is that of a SharedFunctionInfo. */
bool v8_is_code_of(const struct v8_heap *heap, const struct v8_code *code, uint64_t shared);

enum {
    V8_MAX_INLINED = 32,
    V8_NO_POSITION = -1,
};

struct v8_place {
    uint64_t shared;
    int32_t position;
};

/* What optimised code runs at an address, innermost first. Returns how many, or 0. */
size_t v8_code_places(const struct v8_heap *heap, const struct v8_code *code, uint64_t address,
                      struct v8_place places[V8_MAX_INLINED]);

/* These give a position in the source, or V8_NO_POSITION. */
int32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset);
int32_t v8_baseline_position(const struct v8_heap *heap, const struct v8_bytecode_sizes *sizes,
                             const struct v8_code *code, uint64_t address);
