/* Hardware breakpoints: on generated code, on data, and on the bytecode of a Python function. */
#pragma once

#include "bpf/hit.h"

/*
 * Offsets in a code object up to CPython 3.10. There, a function's 1,024th call first reads all of the bytecode to make
 * a cache, and that read must not count as a call.
 */
enum {
    OLD_CODE_CACHE_MAP = 152,
    OLD_CODE_CACHE = 160,
};

/* The last hit of a watchpoint on a CPU. */
struct last_access {
    __u64 registers, address; /* the hash of the registers, and the address of the watched piece */
    __u64 site;
};

MAP(last_accesses, PERCPU_ARRAY, 1, __u32, struct last_access, 0);

/*
 * A watched variable may take several breakpoints, and one instruction then sets off each of them. This is not inlined,
 * since it would take too much of BPF's stack.
 */
GLOBAL int repeats_last_access(__u32 site, __u64 address)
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

/* Whether the breakpoint has interrupted one of snag's programs, which reads this thread's memory. */
GLOBAL int is_own_read(void)
{
    __u32 tid = bpf_get_current_pid_tgid();
    const struct scratch *of_task = bpf_task_storage_get(&task_scratch, bpf_get_current_task_btf(), 0, 0);
    const struct scratch *of_cpu = get_scratch(HOME_CPU), *of_tracepoint = get_scratch(HOME_TRACEPOINT);
    return (of_task && of_task->reader) || (of_cpu && of_cpu->reader == tid) ||
           (of_tracepoint && of_tracepoint->reader == tid);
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
    arguments->slots[WATCHPOINT_OLD] = __sync_lock_test_and_set(&whole->value, value);
    arguments->slots[WATCHPOINT_NEW] = value;
    arguments->valid = 1 << WATCHPOINT_OLD | 1 << WATCHPOINT_NEW;
    return true;
}

/* Whether the frame is about to run its first instruction of this code. `start` is where the instructions begin. */
GLOBAL int is_new_frame(__u64 frame, __u64 code, __u64 start)
{
    const struct recipe *known = own_recipe();
    if (!known || (peek_user(frame + known->python.frame_code) & ~(__u64)PYTHON_TAG_BITS) != code)
        return false;
    __u64 instruction = peek_user(frame + known->python.frame_instruction);
    /* A new frame may still point at the instruction before the first. */
    if (known->python.minor_version >= 11)
        return start - instruction <= sizeof(__u16);
    bool is_making_cache = peek_user(code + OLD_CODE_CACHE_MAP) && !peek_user(code + OLD_CODE_CACHE);
    return (__u32)(instruction + 1) <= 1 && !is_making_cache;
}

/*
 * Gives the frame that begins to run this code, or 0: other code reads the bytecode too, and functions can share it.
 * CPython may not yet have stored that frame as the thread's current one, so the registers are tried as well.
 */
GLOBAL __u64 python_frame_of(__u64 code, __u64 start)
{
    __u32 slot = take_trail_slot();
    struct trail *trail = trail_at(slot);
    if (!trail)
        return 0;
    begin_python_trail(slot, 0);
    __u64 current = trail->cursor, registers[REGISTER_COUNT];
    trail->is_taken = false;
    if (is_new_frame(current, code, start))
        return current;
    copy_registers(registers, user_registers());
#pragma unroll
    for (int i = 0; i < REGISTER_PC; i++) {
        if (is_new_frame(registers[i], code, start))
            return registers[i];
    }
    return 0;
}

/*
 * An event that a thread has inherited carries no cookie, so the site is found by its address.
 * Gives the scratch memory if the thread is to be stopped.
 */
INLINE struct scratch *at_breakpoint(__u64 address, bool is_in_kernel)
{
    struct hardware_key key = {address, current_ids().pid};
    const struct hardware_site *found = bpf_map_lookup_elem(&hardware_sites, &key);
    struct scratch *scratch = get_scratch(HOME_CPU);
    if (!found || !scratch || (is_in_kernel && is_own_read()))
        return NULL;
    struct vm_arguments *arguments = &scratch->vm.arguments;
    arguments->valid = 0;
    if (found->kind == HARDWARE_DATA && !note_access(arguments, key, found, is_in_kernel))
        return NULL;
    if (found->kind == HARDWARE_PYTHON) {
        if (!may_have_trails || !(arguments->slots[PYTHON_FRAME] = python_frame_of(found->object, address - 1)))
            return NULL;
        arguments->valid = 1 << PYTHON_FRAME;
    }
    scratch->wants_stop = false;
    at_site_atomically(found->site, HOME_CPU);
    if (scratch->wants_stop && is_in_kernel)
        count_trouble(COUNTER_HOLDS_MISSED);
    return scratch->wants_stop && !is_in_kernel ? scratch : NULL;
}
