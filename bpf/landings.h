/*
 * A call that leaves by a jump ends where its caller goes on, at a landing. The jump finds that by the return address,
 * and has the engine put a probe there if there is none yet. Every other way to that place passes a SITE_CANCEL.
 */
#pragma once

#include "bpf/hold.h"

INLINE bool is_armed(const struct landing_key *key, const __u32 *distance)
{
    return distance && *distance != LANDING_REFUSED && (__u8)peek_user(key->address + *distance) == BREAKPOINT_BYTE;
}

GLOBAL int has_landing(__u64 return_address, __u32 probe, __u32 pid, __u32 tid)
{
    struct shared_state *shared = get_state();
    struct landing_key key = {return_address, bpf_get_current_task_btf()->self_exec_id, pid, probe};
    const __u32 *distance = bpf_map_lookup_elem(&landings, &key);
    if (is_armed(&key, distance))
        return true;
    if (!shared || (distance && *distance == LANDING_REFUSED))
        return false;
    struct request request = {REQUEST_LANDING, pid, tid, probe, .range = {key.address, key.exec_count, 0}};
    return ask_and_wait(shared, WAITED_FOR_ENGINE, &gate_requests, &request) &&
           is_armed(&key, bpf_map_lookup_elem(&landings, &key));
}

INLINE struct call_key key_of_landing(struct call_key key, const struct site_entry *site)
{
    key.function = CALL_KEY_LANDING | site->probe;
    return key;
}

/* Adds a call to those that the next landing in its frame ends. Slot 0 is the return address; `valid` counts the rest.
 */
INLINE bool await_landing(struct scratch *scratch, const struct site_entry *site, const struct call_key *call)
{
    const struct vm_thread *thread = &scratch->event.record.thread;
    __u64 return_address = return_address_at(thread->registers[REGISTER_SP] + site->frame_distance);
    if (!has_landing(return_address, site->probe, thread->pid, thread->tid))
        return false;
    struct call_key key = key_of_landing(*call, site);
    const struct open_call *earlier = bpf_map_lookup_elem(&open_calls, &key);
    struct vm_saved *list = &scratch->call.saved;
    if (earlier && earlier->saved.slots[0] == return_address)
        *list = earlier->saved;
    else
        list->valid = 0;
    for (__u32 i = 1; i < VM_SAVED_SLOTS; i++) {
        if (i <= list->valid && list->slots[i] == call->function)
            return true;
    }
    if (list->valid >= VM_SAVED_SLOTS - 1)
        return false;
    list->slots[0] = return_address;
    list->slots[++list->valid & (VM_SAVED_SLOTS - 1)] = call->function;
    scratch->call.start_ns = bpf_ktime_get_ns();
    return !bpf_map_update_elem(&open_calls, &key, &scratch->call, BPF_ANY);
}
