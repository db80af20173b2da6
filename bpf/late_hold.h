/*
 * A stop that a program asks for where it cannot sleep. The kernel runs the wait as the thread's own task work, before
 * the thread runs another instruction. So no thread has to be seized beforehand. It needs Linux 7.0.
 */
#pragma once

#include "bpf/hold.h"

enum {
    MAX_LATE_HOLDS = 1024
};

struct late_hold_key {
    __u32 tid, site;
};

struct late_hold {
    struct fetched_record event; /* first, as in the scratch memory that it is copied from */
    struct bpf_task_work work;
};

MAP(late_holds, HASH, MAX_LATE_HOLDS, struct late_hold_key, struct late_hold, BPF_F_NO_PREALLOC);

extern int bpf_task_work_schedule_resume(struct task_struct *task, struct bpf_task_work *work, void *map,
                                         int (*run)(struct bpf_map *map, void *key, void *value)) __ksym __weak;

static int hold_now(struct bpf_map *map __attribute__((unused)), void *key, void *value)
{
    struct late_hold *late = value;
    struct shared_state *shared = get_state();
    /* The work is queued by an interrupt. If that came late, the thread has moved on, and is not held. */
    bool is_in_place = user_registers()->ip == late->event.record.thread.registers[REGISTER_PC];
    __u64 ticket = shared && is_in_place ? begin_hold(shared, &late->event.record) : 0;
    if (!ticket || !wait_for_answer(ticket, tell_tracer(&late->event) ? HOLD_DEADLINE_NS : 0) ||
        !wait_for_answer(ticket | HOLD_CLAIMED, HOLD_CLAIMED_DEADLINE_NS))
        count_trouble(COUNTER_HOLDS_MISSED);
    bpf_map_delete_elem(&late_holds, key);
    return 0;
}

/* Has the thread wait to be seized, with the record that is now in the scratch memory. */
INLINE void hold_late(struct scratch *scratch)
{
    struct late_hold_key key = {scratch->event.record.thread.tid, scratch->event.record.site};
    struct late_hold *late =
        bpf_map_update_elem(&late_holds, &key, scratch, BPF_ANY) ? NULL : bpf_map_lookup_elem(&late_holds, &key);
    if (late && !bpf_task_work_schedule_resume(bpf_get_current_task_btf(), &late->work, &late_holds, hold_now))
        return;
    bpf_map_delete_elem(&late_holds, &key);
    count_trouble(COUNTER_HOLDS_MISSED);
}
