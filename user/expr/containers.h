/* Bytecode that looks into a standard type. Each fails, having emitted nothing, if BPF cannot have a part that it
 * needs. */
#pragma once

#include "symbols/contents.h"
#include "symbols/location.h"

/* A value, or a part of one. */
struct place {
    const struct location *location;
    uint64_t offset;
};

/* Pushes the address of the elements, or of what an owner owns. */
bool container_emit_address(const struct contents *contents, struct place place, GArray *code);

/* Pushes the number of elements. */
bool container_emit_count(const struct contents *contents, struct place place, GArray *code);

/* Pushes the index of the variant that the value is. */
bool container_emit_variant(const struct contents *contents, struct place place, GArray *code);

/* The same value, for which each read fails unless it is that variant. NULL if it is nowhere. */
const struct location *container_guard_variant(const struct contents *contents, struct place place, size_t index,
                                               struct arena *arena);

/* An element, each read of which fails unless the index, which a program gives, is below the count. Or NULL. */
const struct location *container_element(const struct contents *contents, struct place place, struct program index,
                                         struct arena *arena);

/*
 * A Go error as a string: its message if it has a plain one, and empty if it is nil. Reading any other fails.
 * `bias` pushes that of the module, and adds its value.
 */
const struct location *container_error_message(const struct type *interface, struct place place, struct vm_op bias,
                                               struct arena *arena);
