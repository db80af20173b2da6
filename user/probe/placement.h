/*
 * Where a probe goes. The kernel emulates a few instructions and single-steps the rest, at many times the cost, so a
 * probe moves forward to one of the few if every pass of its origin, and no other, arrives there with its values.
 */
#pragma once

#include "expr/program.h"
#include "probe/code.h"
#include "probe/plan.h"

enum placement_reach {
    REACH_ALLOWED,     /* it moves only off an instruction that the gate refuses */
    REACH_LANDING_PAD, /* also from an endbr64 to a push */
    REACH_EMULATED,
};

struct placement_request {
    struct span function;
    uint64_t origin;
    enum placement_reach reach;
    struct program_inputs inputs;
    enum call_sites call_sites;
    bool is_entry;            /* so nothing below the stack pointer is in use */
    bool is_landing;          /* BPF tells whether a table's jump has led there */
    bool may_miss_crash;      /* so what can fault may be skipped */
    bool keeps_stack_pointer; /* a uretprobe finds the return address by it */
    bool has_emulation;       /* see instruction_is_cheap() */
    bool keeps_vectors;       /* a stopped thread may show arguments that are in them */
};

struct placement {
    struct instruction instruction;
    int32_t stack_change;        /* since the origin */
    bool has_skipped_work;       /* more than nops */
    register_set sure_registers; /* a bit for each that now points at a variable of the binary or the thread */
};

/* NULL, or why there is no place: what the instruction at the origin is. */
const char *placement_find(struct binary *binary, const struct placement_request *request, struct placement *out);

/* XRay overwrites the first instructions of a function while it runs, and any trap with them. They do nothing else. */
uint64_t placement_after_sled(struct binary *binary, uint64_t entry);

/*
 * A Go function checks its stack first, and starts over once the stack has grown. Finds the last branch of that check,
 * which each call passes once without taking it.
 */
bool placement_go_stack_check(struct binary *binary, uint64_t entry, struct instruction *branch);
