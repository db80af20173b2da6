/* BPF's side of the handshake in hold_table.h. */
#pragma once

#include "bpf/emit.h"

enum {
    MAX_LOOP_TURNS = 1 << 23,
    SIGNAL_URGENT = 23,
};

struct waiting {
    volatile __u64 *slot;
    __u64 ticket, deadline_ns, mapped_address;
};

static long wait_one_turn(__u32 turn __attribute__((unused)), struct waiting *waiting)
{
    if (*waiting->slot != waiting->ticket || bpf_ktime_get_ns() > waiting->deadline_ns)
        return 1;
    /* This helper lets the scheduler run, without which the tracer would never get a CPU that it shares with us. */
    char byte;
    bpf_copy_from_user_task(&byte, 1, (const void *)waiting->mapped_address, bpf_get_current_task_btf(), 0);
    return 0;
}

INLINE bool tracer_is_alive(const struct shared_state *shared, __u64 now)
{
    return (__s64)(now - shared->holds.heartbeat_ns) < HOLD_HEARTBEAT_STALE_NS;
}

INLINE bool tell_tracer(struct fetched_record *event)
{
    return !bpf_ringbuf_output(&control, event, size_with_fetched(event), BPF_RB_FORCE_WAKEUP);
}

/* Sends the record in the scratch memory, and waits to be seized. Only for sleepable programs. */
GLOBAL int hold(struct scratch *scratch)
{
    struct shared_state *shared = get_state();
    if (!scratch || !shared)
        return 0;
    struct record *record = &scratch->event.record;
    __u64 ticket = __sync_fetch_and_add(&shared->holds.tickets_issued, 1) + 1;
    __u64 *slot = &shared->holds.slots[ticket % HOLD_SLOTS];
    record->kind = RECORD_HOLD;
    record->amount = ticket;
    record->time_ns = bpf_ktime_get_ns();
    if (!tracer_is_alive(shared, record->time_ns) || __sync_val_compare_and_swap(slot, 0, ticket)) {
        count_trouble(COUNTER_HOLDS_MISSED);
        return 0;
    }
    __u64 patience_ns = record->thread.pid == shared->holds.loading_pid ? HOLD_LOADING_DEADLINE_NS : HOLD_DEADLINE_NS;
    struct waiting waiting = {slot, ticket, record->time_ns + patience_ns, record->thread.registers[REGISTER_PC]};
    if (tell_tracer(&scratch->event))
        bpf_loop(MAX_LOOP_TURNS, wait_one_turn, &waiting, 0);
    if (__sync_val_compare_and_swap(slot, ticket, 0) == ticket)
        count_trouble(COUNTER_HOLDS_MISSED);
    return 0;
}

/* A hardware breakpoint cannot sleep. Its threads are seized beforehand, so a signal that is ignored stops them. */
INLINE void stop_by_signal(struct shared_state *shared, struct scratch *scratch)
{
    struct record *record = &scratch->event.record;
    record->kind = RECORD_HOLD;
    record->amount = 0;
    record->time_ns = bpf_ktime_get_ns();
    if (!tracer_is_alive(shared, record->time_ns) || !tell_tracer(&scratch->event) ||
        bpf_send_signal_thread(SIGNAL_URGENT))
        count_trouble(COUNTER_HOLDS_MISSED);
}
