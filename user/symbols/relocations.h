/* What the dynamic loader writes into a binary. */
#pragma once

#include "symbols/binary.h"

struct relocation {
    uint64_t address;
    uint64_t value;   /* if it is the address of something in the same binary */
    bool is_got_slot; /* of a variable */
    bool is_own;      /* it names no symbol, or one that the binary defines */
    uint32_t type;
};

/* Stops when `visit` returns false. */
void relocations_walk(struct binary *binary, bool (*visit)(const struct relocation *relocation, void *user),
                      void *user);

bool relocations_change_code(struct binary *binary);
