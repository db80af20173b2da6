/* The types that a Go interface can hold, by the addresses of the runtime's descriptions of them. */
#pragma once

#include "symbols/type.h"

enum {
    GO_TABLE_TYPE_OFFSET = 8 /* in the table of an interface that has methods */
};

/* NULL if the DWARF has none there. */
const struct type *go_type_at(struct binary *binary, uint64_t address);

/* Whether an interface has the value itself in its word, and no pointer to it. */
bool go_type_is_direct(const struct type *type);

/* The addresses (uint64_t) of the errors that are a pointer to their message, as from errors.New and fmt.Errorf. */
const GArray *go_plain_error_types(struct binary *binary);
