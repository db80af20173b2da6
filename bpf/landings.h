/*
 * A landing is the place where a caller goes on. A call that leaves by a jump can be seen to end only there, and for
 * any other call it is as a rule far cheaper than the `ret`. BPF finds it by the return address, and has the engine put
 * a probe there for that function. Every other way to that place passes a SITE_CANCEL.
 */
#pragma once

#include "bpf/hold.h"

enum landing_answer {
    HAS_NO_LANDING,
    HAS_LANDING,
    HAS_NEW_LANDING, /* the thread has waited for it, which is no part of the call's time */
};

/* Counts one in PASS_PERIOD of a site's hits, chosen at random, so that the CPUs seldom share a write. */
INLINE void note_pass(struct shared_state *shared, __u32 site)
{
    if (bpf_get_prandom_u32() % PASS_PERIOD == 0)
        __sync_fetch_and_add(&shared->passes[site % MAX_SITES], 1);
}

INLINE bool is_armed(__u64 return_address, const __u32 *distance)
{
    return distance && *distance < LANDING_ASKED_FOR && (__u8)peek_user(return_address + *distance) == BREAKPOINT_BYTE;
}

/* `site` is a jump's or an entry's. Returns an enum landing_answer. */
GLOBAL int find_landing(__u64 return_address, __u32 site, __u32 pid, int is_entry, int may_wait)
{
    struct shared_state *shared = get_state();
    if (!shared)
        return HAS_NO_LANDING;
    struct request request = {REQUEST_LANDING, pid, .value = site,
                              .range = {return_address, bpf_get_current_task_btf()->self_exec_id, 0}};
    if (is_entry && shared->probes_everyone)
        request.range.inode = user_registers()->ip;
    struct landing_key key = landing_key_of(&request);
    const __u32 *distance = bpf_map_lookup_elem(&landings, &key);
    if (is_armed(return_address, distance))
        return HAS_LANDING;
    if (distance && (!may_wait || *distance == LANDING_REFUSED))
        return HAS_NO_LANDING;
    if (!may_wait) {
        __u32 asked_for = LANDING_ASKED_FOR;
        if (!bpf_map_update_elem(&landings, &key, &asked_for, BPF_NOEXIST))
            bpf_ringbuf_output(&gate_requests, &request, sizeof request, BPF_RB_FORCE_WAKEUP);
        return HAS_NO_LANDING;
    }
    return ask_and_wait(shared, WAITED_FOR_ENGINE, &gate_requests, &request) &&
                   is_armed(return_address, bpf_map_lookup_elem(&landings, &key))
               ? HAS_NEW_LANDING
               : HAS_NO_LANDING;
}

INLINE __u8 return_watch_of(const struct shared_state *shared, __u32 function)
{
    return *(const volatile __u8 *)&shared->return_watches[function % MAX_SITES];
}

/*
 * Makes sure that a call's end will be seen, and gives its start time; or else forgets the call, and gives 0. The call
 * is in `open_calls` already, and the engine reads that map after it changes a watch. So either this sees the new
 * watch, or the engine sees the call.
 */
INLINE __u64 cover_call(struct shared_state *shared, const struct call_key *key, const struct open_call *call)
{
    __u8 watch = return_watch_of(shared, key->function);
    if (watch == WATCH_EXITS)
        return call->start_ns;
    int answer = find_landing(call->return_address, call->site, key->pid, true, watch == WATCH_LANDINGS);
    if (answer == HAS_LANDING || watch == WATCH_BOTH)
        return call->start_ns;
    struct open_call *stored = bpf_map_lookup_elem(&open_calls, key);
    if (stored && (answer == HAS_NEW_LANDING || return_watch_of(shared, key->function) != WATCH_LANDINGS))
        return stored->start_ns = bpf_ktime_get_ns();
    bpf_map_delete_elem(&open_calls, key);
    count_trouble(COUNTER_CALLS_UNCOVERED);
    return 0;
}

/* At a SITE_LANDING or a SITE_CANCEL: whether the call that is open in its frame has just returned. */
INLINE bool has_landed(const struct site_entry *site, const struct call_key *key, const struct open_call *call,
                       __u64 pc)
{
    if (call->return_address != pc + site->return_distance)
        return false;
    /*
     * A jump through a table could lead here too, long after the callee was unwound, so the stack must still hold the
     * return address.
     */
    if (site->role == SITE_LANDING && call->return_address == return_address_at(key->frame))
        return true;
    bpf_map_delete_elem(&open_calls, key);
    return false;
}
