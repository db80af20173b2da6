/*
 * A function's symbol versions and IFUNC implementations are its forms. Where one passes a call on to another, the
 * call goes on, and no new one begins.
 */
#pragma once

#include "probe/code.h"

/* A call or a jump. */
struct handover {
    uint64_t address;
    uint64_t slot; /* of the GOT, if it goes through one; else 0 */
};

/*
 * `forms` leads from the start of each form to a pointer that stands for its function. Gives a new table from such a
 * start to an array of the handovers that lead there, without the direct jumps, which branches_find() has.
 */
GHashTable *handovers_find(struct binary *binary, GHashTable *forms);
