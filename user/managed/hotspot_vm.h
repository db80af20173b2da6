/* What the files of the HotSpot reader share. */
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/memo.h"
#include "managed/hotspot.h"

enum hotspot_field {
#define FIELD(name, spellings, is_needed) name,
#include "managed/hotspot_fields.def"
#undef FIELD
    HOTSPOT_FIELD_COUNT
};

struct field_place {
    uint64_t offset; /* or the address of a static one */
    uint8_t size;    /* 0 if this version lacks it */
    bool is_signed;
};

struct hotspot_layout {
    struct field_place fields[HOTSPOT_FIELD_COUNT];
    uint64_t heap_block_size, nmethod_size, const_method_size, constant_pool_size, pc_desc_size;
    bool is_8, skips_zero; /* the latter: in compressed numbers, as from 20 on */
};

bool hotspot_layout_read(struct hotspot_layout *layout, const struct memory *memory, hotspot_symbol_finder *find,
                         void *user, GError **error);

enum {
    HOTSPOT_MAX_HEAPS = 4,
    HOTSPOT_MAX_SCOPES = 64,
};

struct code_heap {
    uint64_t start, end, segment_map;
    unsigned segment_bits;
};

struct hotspot {
    const struct memory *memory;
    struct hotspot_layout layout;
    uint64_t salt, now_ns;
    struct code_heap heaps[HOTSPOT_MAX_HEAPS];
    size_t heap_count;
    struct memo *blob_starts, *blobs, *methods, *returns;
    GArray *method_entries; /* struct method_entry, of the interpreter; NULL until it has been read */
    struct arena described;
};

struct hotspot *hotspot_create(const struct memory *memory, const struct hotspot_layout *layout, uint64_t salt);

/* 0 if it cannot be read, or the version lacks it. `object` is 0 for a static field. */
uint64_t hotspot_read(const struct hotspot_layout *layout, const struct memory *memory, enum hotspot_field field,
                      uint64_t object);

static inline uint64_t hotspot_get(const struct hotspot *vm, enum hotspot_field field, uint64_t object)
{
    return hotspot_read(&vm->layout, vm->memory, field, object);
}

static inline bool hotspot_has(const struct hotspot *vm, enum hotspot_field field)
{
    return vm->layout.fields[field].size;
}

/* Up to the NUL, and cut to fit. */
void hotspot_read_text(const struct memory *memory, uint64_t address, char *text, size_t size);

struct blob {
    enum blob_kind {
        BLOB_NONE,
        BLOB_STUB,
        BLOB_SAFEPOINT,
        BLOB_INTERPRETER,
        BLOB_COMPILED,
    } kind;
    char name[40];
    uint64_t start, end, code, identity, checked_ns;
    int64_t frame_size, frame_complete; /* bytes; the latter is negative if it never is */
    uint64_t method, deopt_handlers[2], original_pc_offset;
    uint64_t places, places_end, scopes, metadata;
};

/* Its kind is BLOB_NONE if there is none. */
struct blob hotspot_blob_at(struct hotspot *vm, uint64_t address);

/* The start of the interpreter's entry to a method, and where that pushes its frame; false for its other code. */
bool hotspot_find_method_entry(struct hotspot *vm, uint64_t pc, uint64_t *frame_push);

struct java_method {
    char *name, *file;
    uint64_t const_method, bytecode, bytecode_size, identity, checked_ns;
    GBytes *lines;
};

/* Valid until the next call; NULL for what is no method. */
const struct java_method *hotspot_method_at(struct hotspot *vm, uint64_t address);
void java_method_destroy(void *pointer);
