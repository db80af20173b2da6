/* The goroutines of a program of Go 1.18 to 1.26, stripped or not. Its memory is untrusted, and changes meanwhile. */
#pragma once

#include "base/error.h"
#include "base/memory.h"
#include "symbols/binary.h"

/* Addresses in one process, and offsets in its struct g. */
struct go_runtime {
    uint64_t all, wait_reasons; /* the second is 0 if it was not found */
    uint16_t saved_bp, system_call_sp, status, id, wait_reason;
};

bool go_runtime_find(struct binary *binary, uint64_t bias, const struct memory *memory, struct go_runtime *runtime,
                     GError **error);

/* A new array of the addresses (uint64_t) of them all, and of those that have ended. */
GArray *goroutines_list(const struct go_runtime *runtime, const struct memory *memory, GError **error);

struct goroutine {
    uint64_t id;
    uint64_t stack_low, stack_high;
    uint64_t pc, sp, fp; /* where it goes on; 0 while it runs */
    char state[48];      /* as Go's own dumps say it: "running", "chan receive" */
};

/* False for one that has ended, or cannot be read. Two readings that are equal byte for byte show one that has rested.
 */
bool goroutine_read(const struct go_runtime *runtime, const struct memory *memory, uint64_t address,
                    struct goroutine *goroutine);
