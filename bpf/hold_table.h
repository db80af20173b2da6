/*
 * The handshake by which a thread waits in BPF for snag. BPF takes a free slot by swapping 0 for a ticket, sends a
 * record with that ticket, and waits. snag ends the wait by swapping the ticket for 0. At its deadline BPF tries the
 * same swap, and whoever wins decides: if BPF does, the thread runs on untouched.
 *
 * A thread that is to be stopped is first claimed, by adding HOLD_CLAIMED to its ticket, and only then seized and
 * interrupted. BPF gives a claimed thread more time, so that the interruption finds it here and not in a system call.
 * The mender also claims a thread that would die on a copied trap if it ran on.
 */
#pragma once

#include <linux/types.h>

enum {
    HOLD_SLOTS = 1024, /* a ticket's slot is the ticket modulo this */
    HOLD_DEADLINE_NS = 100 * 1000 * 1000,
    HOLD_CLAIMED_DEADLINE_NS = 1000 * 1000 * 1000,
    /* A wait that ends in no stop, such as that for a library's probes. */
    HOLD_WAIT_DEADLINE_NS = 200 * 1000 * 1000,
    /* A command that snag has launched serves nobody yet, and a miss would lose its first calls. */
    HOLD_LAUNCHED_DEADLINE_NS = 1000 * 1000 * 1000,
    /*
     * Such a command waits up to this much longer while the kernel attaches uprobes, which is slow while other
     * processes fork.
     */
    HOLD_ATTACHING_SECONDS = 9,
    HOLD_HEARTBEAT_STALE_NS = 1000 * 1000 * 1000,
};

#define HOLD_CLAIMED (1ULL << 63)

/* The threads of snag that others wait for, other than the tracer. */
enum waited_for {
    WAITED_FOR_ENGINE,
    WAITED_FOR_WATCHDOG,
    WAITED_FOR_MENDER,
    WAITED_FOR_COUNT,
};

struct hold_table {
    __u64 heartbeat_ns; /* the tracer keeps it fresh; while it is stale, BPF stops nothing */
    __u64 loading_pid;  /* a launched command whose loader is still at work; or 0 */
    __u64 killed_pid;   /* a process that snag itself has killed, whose death is not reported; or 0 */
    __u64 wait_deadline_ns;
    __u64 attaching_until_ns; /* far ahead while uprobes are being attached, and then a moment after that */
    /* BPF sets this when a wait was in vain, and waits no more until that thread has read its ring and cleared it. */
    __u64 is_unresponsive[WAITED_FOR_COUNT];
    __u64 tickets_issued;
    __u64 slots[HOLD_SLOTS];
};

/* Fails if the slot no longer has `from`, since the other side has changed it. */
static inline __attribute__((always_inline, unused)) _Bool hold_swap(struct hold_table *holds, __u64 from, __u64 to)
{
    return __sync_val_compare_and_swap(&holds->slots[from % HOLD_SLOTS], from, to) == from;
}
