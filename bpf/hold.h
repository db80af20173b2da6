/* BPF's side of the handshake in hold_table.h. Only sleepable programs can wait. */
#pragma once

#include "bpf/emit.h"

enum {
    MAX_LOOP_TURNS = 1 << 23,
    /*
     * A wait spins this long between yields. A yield takes the lock of the mappings, which attaching a uprobe needs
     * too.
     */
    PAUSE_NS = 10 * 1000,
    SIGNAL_URGENT = 23,
};

INLINE bool tracer_is_alive(const struct shared_state *shared, __u64 now)
{
    return (__s64)(now - shared->holds.heartbeat_ns) < HOLD_HEARTBEAT_STALE_NS;
}

struct waiting {
    volatile __u64 *slot;
    __u64 value, deadline_ns;
    __u64 last_deadline_ns; /* while uprobes are being attached */
};

static long pause_one_turn(__u32 turn __attribute__((unused)), struct waiting *waiting)
{
    return *waiting->slot != waiting->value || bpf_ktime_get_ns() > waiting->deadline_ns;
}

static long wait_one_turn(__u32 turn __attribute__((unused)), struct waiting *waiting)
{
    __u64 now = bpf_ktime_get_ns();
    const struct shared_state *shared = get_state();
    if (!shared || *waiting->slot != waiting->value || now > waiting->last_deadline_ns)
        return 1;
    if (now > waiting->deadline_ns && (now > shared->holds.attaching_until_ns || !tracer_is_alive(shared, now)))
        return 1;
    /* Without this, snag would never get a CPU that it shares with this thread. */
    yield_to_others();
    struct waiting pause = {waiting->slot, waiting->value, .deadline_ns = now + PAUSE_NS};
    bpf_loop(MAX_LOOP_TURNS, pause_one_turn, &pause, 0);
    return 0;
}

/* Waits while the slot has this value. False if the time ran out, and the slot is then free again. */
INLINE bool wait_for_answer(__u64 value, __u64 patience_ns)
{
    struct shared_state *shared = get_state();
    if (!shared)
        return false;
    __u64 deadline_ns = bpf_ktime_get_ns() + patience_ns;
    bool is_launched =
        shared->holds.wait_deadline_ns == HOLD_LAUNCHED_DEADLINE_NS && patience_ns == HOLD_LAUNCHED_DEADLINE_NS;
    struct waiting waiting = {&shared->holds.slots[value % HOLD_SLOTS], value, deadline_ns,
                              deadline_ns + is_launched * HOLD_ATTACHING_SECONDS * 1000000000ULL};
    bpf_loop(MAX_LOOP_TURNS, wait_one_turn, &waiting, 0);
    return !hold_swap(&shared->holds, value, 0);
}

GLOBAL int await_answer(__u64 value, __u64 patience_ns)
{
    return wait_for_answer(value, patience_ns);
}

/* 0 if its slot is taken. */
INLINE __u64 take_ticket(struct hold_table *holds)
{
    __u64 ticket = __sync_fetch_and_add(&holds->tickets_issued, 1) + 1;
    return __sync_val_compare_and_swap(&holds->slots[ticket % HOLD_SLOTS], 0, ticket) ? 0 : ticket;
}

INLINE bool tell_tracer(struct fetched_record *event)
{
    return !bpf_ringbuf_output(&control, event, size_with_fetched(event), BPF_RB_FORCE_WAKEUP);
}

/* Makes the record that of a hold, and gives its ticket; or 0. */
INLINE __u64 begin_hold(struct shared_state *shared, struct record *record)
{
    record->kind = RECORD_HOLD;
    record->time_ns = bpf_ktime_get_ns();
    return record->amount = tracer_is_alive(shared, record->time_ns) ? take_ticket(&shared->holds) : 0;
}

/* Sends the record in the scratch memory, and waits to be seized. Returns whether the tracer came in time. */
GLOBAL int hold(struct scratch *scratch)
{
    struct shared_state *shared = get_state();
    if (!scratch || !shared)
        return false;
    struct record *record = &scratch->event.record;
    __u64 ticket = begin_hold(shared, record);
    if (!ticket)
        return false;
    __u64 patience_ns = record->thread.pid == shared->holds.loading_pid ? HOLD_LAUNCHED_DEADLINE_NS : HOLD_DEADLINE_NS;
    return await_answer(ticket, tell_tracer(&scratch->event) ? patience_ns : 0) &&
           await_answer(ticket | HOLD_CLAIMED, HOLD_CLAIMED_DEADLINE_NS);
}

/* Sends a request to a thread of snag's, and waits for that to be served. Returns whether it was. */
INLINE bool ask_and_wait(struct shared_state *shared, enum waited_for whom, void *ring, struct request *request)
{
    struct hold_table *holds = &shared->holds;
    if (holds->is_unresponsive[whom] || !(request->ticket = take_ticket(holds)))
        return false;
    bool is_sent = !bpf_ringbuf_output(ring, request, sizeof(*request), BPF_RB_FORCE_WAKEUP);
    if (await_answer(request->ticket, is_sent ? holds->wait_deadline_ns : 0) &&
        (whom != WAITED_FOR_MENDER || await_answer(request->ticket | HOLD_CLAIMED, HOLD_CLAIMED_DEADLINE_NS)))
        return true;
    holds->is_unresponsive[whom] = true;
    /* snag may have emptied the ring just before the mark was set. This wakes it again, so that it clears the mark. */
    request->ticket = 0;
    bpf_ringbuf_output(ring, request, sizeof(*request), BPF_RB_FORCE_WAKEUP);
    return false;
}

/*
 * For a program that can neither sleep nor use late_hold.h. The tracer has seized the thread beforehand, so even a
 * signal that it ignores stops it.
 */
INLINE bool stop_by_signal(struct shared_state *shared, struct scratch *scratch)
{
    struct record *record = &scratch->event.record;
    record->kind = RECORD_HOLD;
    record->amount = 0;
    record->time_ns = bpf_ktime_get_ns();
    return tracer_is_alive(shared, record->time_ns) && tell_tracer(&scratch->event) &&
           !bpf_send_signal_thread(SIGNAL_URGENT);
}
