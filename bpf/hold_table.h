/*
 * The handshake by which a thread waits in BPF until the tracer has seized it.
 *
 * BPF takes a free slot by swapping 0 for a ticket, sends RECORD_HOLD with that ticket, and waits. The tracer seizes
 * and interrupts the thread, then swaps the ticket for 0. At its deadline BPF tries the same swap. Whoever wins
 * decides: if BPF does, the hit is a counted miss and the thread runs on untouched.
 */
#pragma once

#include <linux/types.h>

enum {
    HOLD_SLOTS = 1024, /* a ticket's slot is the ticket modulo this */
    HOLD_DEADLINE_NS = 100 * 1000 * 1000,
    /* A command that has not begun loses nothing by waiting, and a miss would lose its first calls. */
    HOLD_LOADING_DEADLINE_NS = 1000 * 1000 * 1000,
    HOLD_HEARTBEAT_STALE_NS = 1000 * 1000 * 1000,
};

struct hold_table {
    __u64 heartbeat_ns; /* the tracer keeps it fresh; while it is stale, BPF holds nothing */
    __u64 loading_pid;  /* a launched command whose loader is still at work; or 0 */
    __u64 tickets_issued;
    __u64 slots[HOLD_SLOTS];
};
