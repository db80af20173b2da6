/* Hardware breakpoints: on generated code, on data, and on the bytecode of a Python function. */
#pragma once

#include "bpf/hit.h"

/* The last hit of a watchpoint on a CPU. */
struct last_access {
    __u64 registers, address; /* their hash, and the piece's */
    __u64 site;
};

MAP(last_accesses, PERCPU_ARRAY, 1, __u32, struct last_access, 0);

/* What is watched may take several breakpoints, and one instruction then sets off each. */
INLINE bool repeats_last_access(__u32 site, __u64 address)
{
    __u32 zero = 0;
    struct last_access *last = bpf_map_lookup_elem(&last_accesses, &zero);
    struct last_access now = {hash_of_registers(), address, site};
    if (!last)
        return false;
    bool repeats = last->registers == now.registers && last->site == site && last->address != address;
    if (!repeats)
        *last = now;
    return repeats;
}

INLINE bool note_access(struct vm_arguments *arguments, struct hardware_key key, const struct hardware_site *piece,
                        bool is_in_kernel)
{
    /* Outside a system call, the kernel's access is a tracer's, or a signal's frame. */
    if ((is_in_kernel && system_call_number(user_registers()) < 0) || repeats_last_access(piece->site, key.address))
        return false;
    key.address = piece->object;
    struct hardware_site *whole = bpf_map_lookup_elem(&hardware_sites, &key);
    __u64 value = 0;
    if (!whole || bpf_probe_read_user(&value, at_most(whole->size, sizeof value), (const void *)key.address))
        return false;
    arguments->slots[WATCH_OLD] = __sync_lock_test_and_set(&whole->value, value);
    arguments->slots[WATCH_NEW] = value;
    arguments->valid = 1 << WATCH_OLD | 1 << WATCH_NEW;
    return true;
}

/* Other code reads the bytecode too, and functions can share it. Gives the frame that runs this code, or 0. */
GLOBAL __u64 python_frame_of(__u64 code)
{
    __u32 slot = take_trail_slot();
    struct walker walker;
    __u64 frame = 0;
    if (find_walker(&walker, slot)) {
        begin_python_trail(slot, 0);
        frame = walker.trail->cursor;
        if ((peek_user(frame + walker.recipe->python.frame_code) & ~(__u64)PYTHON_TAG_BITS) != code)
            frame = 0;
    }
    if (walker.trail)
        walker.trail->is_taken = false;
    return frame;
}

/* An event that a thread has inherited carries no cookie, so the site is found by its address. */
INLINE void at_breakpoint(__u64 address, bool is_in_kernel)
{
    struct hardware_key key = {address, current_ids().pid};
    const struct hardware_site *found = bpf_map_lookup_elem(&hardware_sites, &key);
    struct scratch *scratch = get_scratch(HOME_CPU);
    if (!found || !scratch)
        return;
    struct vm_arguments *arguments = &scratch->vm.arguments;
    arguments->valid = 0;
    if (found->kind == HARDWARE_DATA && !note_access(arguments, key, found, is_in_kernel))
        return;
    if (found->kind == HARDWARE_PYTHON) {
        if (!may_have_trails || !(arguments->slots[PYTHON_FRAME] = python_frame_of(found->object)))
            return;
        arguments->valid = 1 << PYTHON_FRAME;
    }
    scratch->cannot_stop = is_in_kernel;
    at_site_atomically(found->site, HOME_CPU);
}
