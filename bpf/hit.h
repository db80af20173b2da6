/* What happens when a thread reaches a site: counting, reporting, timing and stopping are one path. */
#pragma once

#include "bpf/hold.h"
#include "bpf/machine.h"
#include "bpf/retries.h"

struct hit {
    struct shared_state *shared;
    struct site_entry *site;
    struct probe_entry *probe;
    struct ids ids;
};

/*
 * Several perf events that serve one site all fire for each hit, the highest rank first.
 * So a rank below the one that this thread saw last for the site belongs to the same hit.
 */
GLOBAL int repeats_last_hit(__u32 site, __u32 rank)
{
    struct last_hit *last =
        bpf_task_storage_get(&last_hits, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!last) {
        count_trouble(COUNTER_NO_MEMORY);
        return true;
    }
    __u64 pc = user_registers()->ip;
    if (last->pc != pc)
        *last = (struct last_hit){.pc = pc};
    for (int i = 0; i < MAX_SITES_AT_ADDRESS; i++) {
        __u32 earlier = last->seen[i].rank;
        if (!earlier || last->seen[i].site == site) {
            last->seen[i].site = site;
            last->seen[i].rank = rank;
            return rank < earlier;
        }
    }
    return false;
}

/* False if the site is not live, or not for this thread. */
INLINE bool find_hit(__u64 cookie, struct hit *hit)
{
    __u32 index = cookie, rank = cookie >> COOKIE_RANK_SHIFT;
    hit->shared = get_state();
    hit->site = bpf_map_lookup_elem(&sites, &index);
    if (!index || !hit->shared || !hit->site)
        return false;
    hit->probe = &hit->shared->probes[hit->site->probe % MAX_PROBES];
    if (hit->probe->action == ACTION_NONE || (rank && repeats_last_hit(index, rank)))
        return false;
    if ((hit->site->flags & SITE_MAY_FAULT) && is_retry(index))
        return false;
    if (hit->shared->measures_rates && hit->site->role == SITE_ENTRY)
        __sync_fetch_and_add(&hit->probe->fired, 1);
    hit->ids = current_ids();
    __u32 tid = hit->ids.tid;
    if (hit->probe->only_pursued && !bpf_map_lookup_elem(&pursued_threads, &tid))
        return false;
    return is_target(hit->shared, hit->ids) && (!hit->probe->only_tid || hit->probe->only_tid == tid);
}

INLINE bool takes_turn(struct probe_entry *probe)
{
    __u32 every = probe->every;
    return every <= 1 || (__sync_fetch_and_add(&probe->matched, 1) + 1) % every == 0;
}

/* A call is known by its frame and not by its thread, which a coroutine can change. */
INLINE struct call_key locate_call(struct record *record, const struct site_entry *site)
{
    record->frame = record->thread.registers[REGISTER_SP] + site->frame_distance;
    if (site->flags & SITE_GO_STACK) {
        record->goroutine = record->thread.registers[REGISTER_GOROUTINE];
        record->frame -= peek_user(record->goroutine + sizeof(__u64));
    }
    return (struct call_key){record->frame, record->goroutine, record->thread.pid, site->function};
}

/* A call from before a gap in probing may have ended in it, and this may be the return of another. */
INLINE struct open_call *find_open_call(const struct shared_state *shared, const struct call_key *key)
{
    struct open_call *call = bpf_map_lookup_elem(&open_calls, key);
    return call && call->start_ns >= shared->gap_ended_ns ? call : NULL;
}

GLOBAL int add_to_histogram(__u32 function, __u32 bucket)
{
    struct histogram_key key = {function, bucket};
    __u64 zero = 0, *cell = bpf_map_lookup_elem(&histograms, &key);
    if (!cell) {
        bpf_map_update_elem(&histograms, &key, &zero, BPF_NOEXIST);
        cell = bpf_map_lookup_elem(&histograms, &key);
    }
    if (cell)
        __sync_fetch_and_add(cell, 1);
    else
        count_trouble(COUNTER_NO_MEMORY);
    return 0;
}

/* The bucket is the duration's leading bits, plus a step for each bit that was shifted away. */
GLOBAL __u32 bucket_of(__u64 duration)
{
    __u32 shift = 0;
    for (__u32 step = 32; step; step /= 2) {
        if (duration >> (shift + step) >= 1 << HISTOGRAM_STEP_BITS)
            shift += step;
    }
    return (shift << HISTOGRAM_STEP_BITS) + (duration >> shift);
}

INLINE void note_duration(struct site_entry *site, __u64 duration)
{
    add_to_histogram(site->function, bucket_of(duration));
    __sync_fetch_and_add(&site->total_ns, duration);
}

INLINE void report(struct scratch *scratch, const struct hit *hit)
{
    struct record *record = &scratch->event.record;
    if (record->frame && is_surely_on_own_stack(scratch, record->thread.registers[REGISTER_SP]))
        record->flags |= RECORD_ON_THREAD_STACK;
    if (hit->probe->wants_stack)
        measure_stack(scratch);
    emit(scratch);
}

INLINE void track_call(struct scratch *scratch, const struct hit *hit, const struct call_key *key)
{
    struct record *record = &scratch->event.record;
    bool reports = hit->probe->action == ACTION_REPORT;
    const struct open_call *earlier = reports ? bpf_map_lookup_elem(&open_calls, key) : NULL;
    if (reports)
        record->return_address = return_address_at(record->thread.registers[REGISTER_SP] + hit->site->frame_distance);
    if (earlier && earlier->followed)
        record->flags |= RECORD_AFTER_TAIL_CALL;
    scratch->call.start_ns = record->time_ns;
    scratch->call.saved = scratch->vm.saved;
    bool keeps_record = reports && (hit->site->flags & SITE_DEFERS_CALL);
    if ((keeps_record && bpf_map_update_elem(&deferred_calls, key, &scratch->event, BPF_ANY)) ||
        bpf_map_update_elem(&open_calls, key, &scratch->call, BPF_ANY)) {
        bpf_map_delete_elem(&open_calls, key);
        count_trouble(COUNTER_CALLS_UNTRACKED);
        record->frame = 0;
    }
}

INLINE void at_entry(struct scratch *scratch, const struct hit *hit, bool sleepable)
{
    struct site_entry *site = hit->site;
    struct record *record = &scratch->event.record;
    bool tracks = site->flags & SITE_TRACKS_CALL, defers = site->flags & SITE_DEFERS_CALL;
    __u32 action = hit->probe->action;
    struct call_key key = {0};
    if (tracks)
        key = locate_call(record, site);
    scratch->vm.saved.valid = 0;
    if (!evaluate(scratch, &site->condition, sleepable) || (!defers && !takes_turn(hit->probe))) {
        /* An earlier call that was unwound must not take this one's return. */
        if (tracks)
            bpf_map_delete_elem(&open_calls, &key);
        return;
    }
    if (action == ACTION_REPORT || action == ACTION_STOP) {
        record->amount = evaluate(scratch, &site->weight, sleepable);
        run(scratch, &site->fetch, sleepable);
    } else if (!defers) {
        __sync_fetch_and_add(&site->hits, 1);
    }
    record->time_ns = bpf_ktime_get_ns();
    if (tracks)
        track_call(scratch, hit, &key);
    if (action == ACTION_REPORT && !defers)
        report(scratch, hit);
    else if (action == ACTION_STOP && !(sleepable ? hold(scratch) : stop_by_signal(hit->shared, scratch)))
        count_trouble(COUNTER_HOLDS_MISSED);
}

INLINE void at_exit(struct scratch *scratch, const struct hit *hit, bool sleepable)
{
    struct site_entry *site = hit->site;
    struct record *record = &scratch->event.record;
    struct call_key key = locate_call(record, site);
    struct open_call *call = find_open_call(hit->shared, &key);
    if (!call || ((site->flags & SITE_AFTER_FOLLOW) && !call->followed))
        return;
    if (site->role == SITE_TAIL_FOLLOW) {
        call->followed = true;
        return;
    }
    bool returned = site->role == SITE_EXIT, defers = site->flags & SITE_DEFERS_CALL;
    __u32 action = hit->probe->action;
    record->kind = returned ? RECORD_RETURN : RECORD_TAIL_CALL;
    record->time_ns = bpf_ktime_get_ns();
    record->amount = scratch->vm.duration = record->time_ns - call->start_ns;
    scratch->vm.saved = call->saved;
    bpf_map_delete_elem(&open_calls, &key);

    if (defers) {
        if (!returned)
            count_trouble(COUNTER_CONDITION_UNAVAILABLE);
        bool holds = returned && evaluate(scratch, &site->condition, sleepable) && takes_turn(hit->probe);
        struct fetched_record *entry = bpf_map_lookup_elem(&deferred_calls, &key);
        if (entry && holds)
            emit_without_stack(entry);
        if (entry)
            bpf_map_delete_elem(&deferred_calls, &key);
        if (!holds)
            return;
        __sync_fetch_and_add(&site->hits, 1);
    }
    if (action == ACTION_HISTOGRAM && returned) {
        note_duration(site, record->amount);
    } else if (action == ACTION_REPORT) {
        run(scratch, &site->fetch, sleepable);
        report(scratch, hit);
    }
}

/* A jump back to an entry leaves a mark beside the open calls, and the entry's next hit in that frame takes it away. */
INLINE bool continues_call(struct scratch *scratch, const struct site_entry *site)
{
    struct record *record = &scratch->event.record;
    struct call_key key = locate_call(record, site);
    record->frame = record->goroutine = 0;
    key.function |= CALL_KEY_REENTRY;
    if (site->role == SITE_ENTRY)
        return bpf_map_delete_elem(&open_calls, &key) == 0;
    if (bpf_map_update_elem(&open_calls, &key, &scratch->call, BPF_ANY))
        count_trouble(COUNTER_CALLS_UNTRACKED);
    return true;
}

INLINE void at_site(__u64 cookie, bool sleepable)
{
    struct hit hit;
    if (!find_hit(cookie, &hit))
        return;
    struct scratch *scratch = get_scratch(sleepable);
    if (!scratch) {
        count_trouble(COUNTER_NO_MEMORY);
        return;
    }
    struct record *record = &scratch->event.record;
    begin_record(record, RECORD_CALL, hit.ids);
    record->site = cookie;
    if (!run(scratch, &hit.site->guard, sleepable))
        return;
    if ((hit.site->role == SITE_REENTRY || (hit.site->flags & SITE_MAY_REPEAT)) && continues_call(scratch, hit.site))
        return;
    if (hit.site->role == SITE_ENTRY)
        at_entry(scratch, &hit, sleepable);
    else
        at_exit(scratch, &hit, sleepable);
}
