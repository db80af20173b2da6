/* What happens when a thread reaches a site: counting, reporting, timing and stopping are one path. */
#pragma once

#include "bpf/heap.h"
#include "bpf/landings.h"
#include "bpf/machine.h"
#include "bpf/retries.h"

struct hit {
    struct shared_state *shared;
    struct site_entry *site;
    struct probe_entry *probe;
    struct ids ids;
    __u32 index;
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

/* Fills in all but the ids. */
INLINE bool find_site(__u32 index, struct hit *hit)
{
    hit->index = index;
    hit->shared = get_state();
    hit->site = bpf_map_lookup_elem(&sites, &index);
    if (!index || !hit->shared || !hit->site)
        return false;
    hit->probe = &hit->shared->probes[hit->site->probe % MAX_PROBES];
    return true;
}

/* False if the site is not live, or not for this thread. */
INLINE bool find_hit(__u64 cookie, struct hit *hit)
{
    __u32 index = cookie, rank = COOKIE_RANK(cookie);
    if (!find_site(index, hit) || hit->probe->action == ACTION_NONE || (rank && repeats_last_hit(index, rank)))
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

/* Whether this hit is taken, of a probe that takes only one in `every`. */
INLINE bool takes_turn(struct probe_entry *probe)
{
    __u32 every = probe->every;
    return every <= 1 || (__sync_fetch_and_add(&probe->matched, 1) + 1) % every == 0;
}

/* A call is known by its frame and not by its thread, which a coroutine can change. */
INLINE struct call_key locate_call(struct record *record, const struct site_entry *site)
{
    record->frame = site->flags & SITE_BY_THREAD ? record->thread.tid
                                                 : record->thread.registers[REGISTER_SP] + site->frame_distance;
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

/* A span is known by its thread or goroutine, or by the value of --match. False if that cannot be computed. */
INLINE bool locate_span(struct scratch *scratch, const struct site_entry *site, bool sleepable, struct call_key *key)
{
    struct record *record = &scratch->event.record;
    record->goroutine = 0;
    if (site->match.length) {
        record->frame = evaluate(scratch, &site->match, sleepable);
    } else if (site->flags & SITE_GO_STACK) {
        record->frame = record->thread.registers[REGISTER_GOROUTINE];
    } else {
        record->frame = record->thread.tid;
        /* Another thread may get the same id. */
        record->goroutine = bpf_get_current_task_btf()->start_time;
    }
    *key = (struct call_key){record->frame, record->goroutine, record->thread.pid, CALL_KEY_SPAN};
    return !site->match.length || !scratch->vm.failure;
}

/* Adds a call to its group, with the words that the program keeps. */
INLINE void tally(struct scratch *scratch, const struct hit *hit, bool has_failed, bool sleepable)
{
    struct vm *vm = &scratch->vm;
    vm->kept.valid = 0;
    run(scratch, &hit->site->tally, sleepable);
    __u64 known = vm->kept.valid;
    if ((hit->site->flags & SITE_HAS_AMOUNT) && !(known >> VALUE_SLOT & 1)) {
        count_trouble(COUNTER_AMOUNT_UNAVAILABLE);
        return;
    }
    struct group_key key = {.site = hit->index, .known = known & ((1 << MAX_KEY_PARTS) - 1)};
    for (int i = 0; i < MAX_KEY_PARTS; i++)
        key.parts[i] = vm->kept.slots[i] & -(known >> i & 1);
    add_to_group(&key, vm->kept.slots[VALUE_SLOT],
                 amount_flags_of(hit->site, hit->probe) | (has_failed ? AMOUNT_IS_OF_ERROR : 0));
}

INLINE void report(struct scratch *scratch, const struct hit *hit)
{
    struct record *record = &scratch->event.record;
    if (record->function && is_surely_on_own_stack(scratch, record->thread.registers[REGISTER_SP]))
        record->flags |= RECORD_ON_THREAD_STACK;
    if (hit->probe->wants_stack)
        record->kernel_depth = scratch->kernel_depth;
    if (hit->probe->wants_stack && has_user_stack(bpf_get_current_task_btf()))
        measure_stack(scratch);
    emit(scratch);
}

INLINE void track_call(struct scratch *scratch, const struct hit *hit, const struct call_key *key, bool sleepable)
{
    struct record *record = &scratch->event.record;
    bool reports = hit->probe->action == ACTION_REPORT;
    const struct open_call *earlier = reports ? bpf_map_lookup_elem(&open_calls, key) : NULL;
    if (!(hit->site->flags & SITE_BY_THREAD))
        record->return_address = return_address_at(record->thread.registers[REGISTER_SP] + hit->site->frame_distance);
    if (earlier && earlier->followed)
        record->flags |= RECORD_AFTER_TAIL_CALL;
    scratch->call.start_ns = record->time_ns;
    scratch->call.site = record->site;
    scratch->call.return_address = record->return_address;
    scratch->call.saved = scratch->vm.saved;
    record->function = key->function;
    bool keeps_record = reports && (hit->site->flags & SITE_DEFERS_CALL);
    if ((keeps_record && bpf_map_update_elem(&deferred_calls, key, &scratch->event, BPF_ANY)) ||
        bpf_map_update_elem(&open_calls, key, &scratch->call, BPF_ANY)) {
        bpf_map_delete_elem(&open_calls, key);
        count_trouble(COUNTER_CALLS_UNTRACKED);
        record->function = 0;
    } else if (sleepable && (hit->site->flags & SITE_MAY_LAND)) {
        __u64 start_ns = cover_call(hit->shared, key, &scratch->call);
        record->time_ns = start_ns ?: record->time_ns;
        record->function = start_ns ? record->function : 0;
    }
}

INLINE void at_entry(struct scratch *scratch, const struct hit *hit, bool sleepable)
{
    struct site_entry *site = hit->site;
    struct record *record = &scratch->event.record;
    bool tracks = site->flags & SITE_TRACKS_CALL, defers = site->flags & SITE_DEFERS_CALL;
    bool is_span = site->flags & SITE_BEGINS_SPAN;
    __u32 action = hit->probe->action;
    struct call_key key = {0};
    if (tracks && !is_span)
        key = locate_call(record, site);
    if (sleepable && tracks && !is_span)
        note_pass(hit->shared, hit->index);
    if (!evaluate(scratch, &site->condition, sleepable) || (!defers && !takes_turn(hit->probe))) {
        /* An earlier call that was unwound must not take this one's end. */
        if (tracks && (!is_span || (!site->match.length && locate_span(scratch, site, sleepable, &key))))
            bpf_map_delete_elem(&open_calls, &key);
        return;
    }
    if (is_span && !locate_span(scratch, site, sleepable, &key))
        return;
    scratch->vm.saved.valid = 0;
    run(scratch, &site->saves, sleepable);
    if (action == ACTION_REPORT || action == ACTION_STOP) {
        record->amount = evaluate(scratch, &site->weight, sleepable);
        run(scratch, &site->fetch, sleepable);
    } else if ((site->flags & SITE_HAS_GROUPS) && !tracks) {
        tally(scratch, hit, false, sleepable);
    } else if (may_have_heap && action == ACTION_HEAP) {
        release_block(scratch);
    } else if (!defers) {
        count_hit(hit->index, site);
    }
    record->time_ns = scratch->entry_ns ?: bpf_ktime_get_ns();
    if (tracks)
        track_call(scratch, hit, &key, sleepable);
    if (action == ACTION_REPORT && !defers)
        report(scratch, hit);
    else if (action == ACTION_STOP && !sleepable)
        scratch->wants_stop = true;
    else if (action == ACTION_STOP && !hold(scratch))
        count_trouble(COUNTER_HOLDS_MISSED);
}

/* Whether the call is reported, now that its end is known. */
INLINE bool decide_deferred(struct scratch *scratch, const struct hit *entry, const struct call_key *key,
                            bool sleepable)
{
    bool returned = scratch->event.record.kind == RECORD_RETURN;
    if (!returned)
        count_trouble(COUNTER_CONDITION_UNAVAILABLE);
    bool holds = returned && evaluate(scratch, &entry->site->exit_condition, sleepable) && takes_turn(entry->probe);
    struct fetched_record *call = bpf_map_lookup_elem(&deferred_calls, key);
    if (call && holds)
        emit_without_stack(call);
    if (call)
        bpf_map_delete_elem(&deferred_calls, key);
    if (holds)
        count_hit(entry->index, entry->site);
    return holds;
}

/* The entry's site and probe, and not the exit's, decide what is done at the end of a call or a span. */
INLINE void end_call(struct scratch *scratch, struct shared_state *shared, const struct call_key *key,
                     const struct open_call *call, bool has_failed, bool sleepable)
{
    struct record *record = &scratch->event.record;
    record->function = key->function;
    record->entry_site = call->site;
    record->time_ns = bpf_ktime_get_ns();
    record->amount = scratch->vm.duration = record->time_ns - call->start_ns;
    scratch->vm.saved = call->saved;
    /* Two threads can end one span. */
    if (bpf_map_delete_elem(&open_calls, key))
        return;

    struct hit entry = {shared, bpf_map_lookup_elem(&sites, &record->entry_site), .index = record->entry_site};
    if (!entry.site)
        return;
    entry.probe = &shared->probes[entry.site->probe % MAX_PROBES];
    if ((entry.site->flags & SITE_DEFERS_CALL) && !decide_deferred(scratch, &entry, key, sleepable))
        return;
    if (entry.probe->action == ACTION_REPORT) {
        run(scratch, &entry.site->exit_fetch, sleepable);
        report(scratch, &entry);
    } else if ((entry.site->flags & SITE_HAS_GROUPS) && record->kind == RECORD_RETURN) {
        tally(scratch, &entry, has_failed, sleepable);
    } else if (may_have_heap && sleepable && entry.probe->action == ACTION_HEAP) {
        if (record->kind == RECORD_RETURN)
            take_block(scratch, shared);
        else
            count_trouble(COUNTER_BLOCKS_UNSEEN);
    }
}

/*
 * Whether the open call has jumped here, and is not an unwound one whose frame has been used again. In Go the return
 * address cannot be checked, since the key's frame is a depth and not an address.
 */
INLINE bool is_followed(const struct site_entry *site, const struct call_key *key, const struct open_call *call)
{
    return call->followed && ((site->flags & SITE_GO_STACK) || call->return_address == return_address_at(key->frame));
}

INLINE bool is_error_number(__u64 result)
{
    return -result - 1 < MAX_ERROR_NUMBER;
}

INLINE void at_exit(struct scratch *scratch, const struct hit *hit, bool sleepable)
{
    struct site_entry *site = hit->site;
    struct record *record = &scratch->event.record;
    struct call_key key;
    if (!(site->flags & SITE_ENDS_SPAN))
        key = locate_call(record, site);
    else if (!evaluate(scratch, &site->condition, sleepable) || !locate_span(scratch, site, sleepable, &key))
        return;
    struct open_call *call = find_open_call(hit->shared, &key);
    if (sleepable && site->role >= SITE_LANDING) {
        note_pass(hit->shared, hit->index);
        if (!call || !has_landed(site, &key, call, record->thread.registers[REGISTER_PC]))
            return;
    }
    if (!call || ((site->flags & SITE_AFTER_FOLLOW) && !is_followed(site, &key, call))) {
        if (site->flags & SITE_COUNTS_WASTE)
            count_hit(hit->index, site);
        return;
    }
    bool jumps = site->role == SITE_TAIL_CALL || site->role == SITE_TAIL_FOLLOW;
    bool has_followers = site->role == SITE_TAIL_FOLLOW && !hit->probe->has_no_followers;
    /*
     * The exits of the function that it jumps to can end the call only if the caller always calls this entry. Otherwise
     * the call could be unwound, and the next one from the same place could go straight to that function.
     */
    if (has_followers &&
        (!sleepable || (site->flags & SITE_HAS_NO_LANDING) ||
         is_fixed_call(call->return_address, record->thread.registers[REGISTER_PC] + site->return_distance))) {
        call->followed = true;
        return;
    }
    if (jumps && sleepable && !(site->flags & SITE_HAS_NO_LANDING)) {
        __u64 asked_ns = bpf_ktime_get_ns();
        /* The engine does not remove a function's landings while it finds an open call with this mark. */
        __sync_fetch_and_or(&call->followed, true);
        int answer = find_landing(call->return_address, hit->index, key.pid, false, true);
        /* find_landing() may have slept, so the call is looked up again. */
        if (answer == HAS_LANDING || !(call = bpf_map_lookup_elem(&open_calls, &key)))
            return;
        call->start_ns += bpf_ktime_get_ns() - asked_ns;
        if (answer == HAS_NEW_LANDING)
            return;
    }
    record->kind = jumps ? RECORD_TAIL_CALL : RECORD_RETURN;
    bool has_failed = (site->flags & SITE_MAY_FAIL) && is_error_number(record->thread.registers[REGISTER_RESULT]);
    end_call(scratch, hit->shared, &key, call, has_failed, sleepable);
}

/*
 * Whether this hit belongs to a call that has already begun. A jump back to an entry leaves a mark among the open
 * calls, and the entry's next hit in that frame takes the mark away.
 */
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

INLINE void run_site(struct scratch *scratch, struct hit *hit, bool sleepable)
{
    if (!run(scratch, &hit->site->guard, sleepable))
        return;
    if ((hit->site->role == SITE_REENTRY || (hit->site->flags & SITE_MAY_REPEAT)) && continues_call(scratch, hit->site))
        return;
    if (hit->site->role == SITE_ENTRY && !(hit->site->flags & SITE_ENDS_SPAN))
        at_entry(scratch, hit, sleepable);
    else
        at_exit(scratch, hit, sleepable);
}

INLINE void at_site(__u64 cookie, enum scratch_home home, bool sleepable)
{
    struct hit hit;
    if (!find_hit(cookie, &hit))
        return;
    struct scratch *scratch = get_scratch(home);
    if (!scratch) {
        count_trouble(COUNTER_NO_MEMORY);
        return;
    }
    struct record *record = &scratch->event.record;
    begin_record(record, RECORD_CALL, hit.ids);
    record->site = cookie;
    /* Uprobes need no such mark, since they run outside system calls. */
    if (!sleepable)
        begin_reading_target(scratch);
    run_site(scratch, &hit, sleepable);
    if (!sleepable)
        end_reading_target(scratch);
}

GLOBAL int at_site_atomically(__u32 site, int home)
{
    at_site(site, home, false);
    return 0;
}
