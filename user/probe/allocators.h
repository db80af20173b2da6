/* The functions of the heap's allocators, and which of their arguments say what. */
#pragma once

#include "symbols/binary.h"
#include "symbols/location_code.h"

struct allocator_function {
    const char *name;     /* as the linker knows it */
    struct program saves; /* fills the slots of enum heap_slot */
    bool allocates;
};

/* A new array of those that the binary may have. All that they point to lives in the arena. */
GArray *allocators_in(struct binary *binary, struct arena *arena);
