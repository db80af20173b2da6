/*
 * A program that copies its own code copies the traps of uprobes with it. The kernel does not know the copies, and
 * kills a thread that reaches one. So memory that becomes executable is searched for them, by the bytes around each
 * trap, and the thread waits while the watchdog mends what was found.
 */
#pragma once

#include "bpf/hold.h"

enum {
    /* A JIT makes the same large range executable again and again, so only the first time is searched. */
    ALWAYS_SEARCHED_BYTES = 16 << 10,
    MAX_SEARCHED_PAGES = 1 << 18,
    HALF_PAGE = CPU_PAGE_SIZE / 2, /* what the scratch memory has room for */
    PROTECTION_EXECUTE = 4,
    MAPPING_FIXED = 0x10,
    MAPPING_ANONYMOUS = 0x20,
};

#define EVERY_BYTE 0x0101010101010101ULL
#define ALL_TRAPS (BREAKPOINT_BYTE * EVERY_BYTE)

/* In the scratch memory: `cursor` is the start of the bytes in `fetched`, and `limit` the file that is mapped there. */
#define MAPPED_INODE(scratch) ((scratch)->limit)
#define UNMENDED(scratch) ((scratch)->offset)

INLINE const struct trap_origin *find_origin(__u64 address, __u32 side)
{
    struct trap_surroundings key = {.side = side};
    if (bpf_probe_read_user(key.bytes, sizeof(key.bytes), (const void *)(address - side)))
        return NULL;
    return bpf_map_lookup_elem(&trap_origins, &key);
}

GLOBAL int report_if_copied(struct scratch *scratch, __u64 address)
{
    const struct trap_origin *origin = find_origin(address, TRAP_IS_FIRST) ?: find_origin(address, TRAP_IS_LAST);
    if (!scratch || !origin || origin->inode == MAPPED_INODE(scratch))
        return 0;
    struct ids ids = current_ids();
    struct request request = {
        .kind = REQUEST_MEND, .pid = ids.pid, .tid = ids.tid, .address = address, .value = origin->byte};
    UNMENDED(scratch) += !bpf_ringbuf_output(&watchdog_requests, &request, sizeof(request), BPF_RB_NO_WAKEUP);
    return 0;
}

GLOBAL int search_word(struct scratch *scratch, __u64 address, __u64 word)
{
    for (int i = 0; i < 8; i++) {
        if ((__u8)(word >> 8 * i) == BREAKPOINT_BYTE)
            report_if_copied(scratch, address + i);
    }
    return 0;
}

static long search_next_word(__u32 index, struct scratch **pointer)
{
    struct scratch *scratch = *pointer;
    __u64 offset = index * sizeof(__u64) % HALF_PAGE;
    __u64 word = *(__u64 *)&scratch->event.fetched[offset], others = word ^ ALL_TRAPS;
    bool has_trap = (others - EVERY_BYTE) & ~others & 0x80 * EVERY_BYTE;
    bool is_padding = !others && scratch->word[0] == ALL_TRAPS;
    scratch->word[0] = word;
    if (has_trap && !is_padding)
        search_word(scratch, scratch->cursor + offset, word);
    return 0;
}

GLOBAL int await_mending(struct scratch *scratch)
{
    struct shared_state *shared = get_state();
    if (!shared || !scratch)
        return 0;
    struct ids ids = current_ids();
    struct request request = {.kind = REQUEST_ANSWER, .pid = ids.pid, .tid = ids.tid};
    ask_and_wait(shared, WAITED_FOR_WATCHDOG, &watchdog_requests, &request);
    UNMENDED(scratch) = 0;
    return 0;
}

/* A copy has just been written, so its pages are resident; unless they are those of a file that has been mapped. */
static long search_next_half_page(__u32 turn __attribute__((unused)), struct scratch **pointer)
{
    struct scratch *scratch = *pointer;
    bool brings_in = scratch->word[1];
    if (read_user(scratch->event.fetched, HALF_PAGE, scratch->cursor, brings_in)) {
        struct scratch *again = scratch;
        bpf_loop(HALF_PAGE / sizeof(__u64), search_next_word, &again, 0);
    }
    scratch->cursor += HALF_PAGE;
    if (UNMENDED(scratch) >= MAX_UNMENDED_TRAPS)
        await_mending(scratch);
    return 0;
}

GLOBAL int search_range(struct scratch *scratch, __u64 start, __u64 size)
{
    if (!scratch)
        return 0;
    struct scratch *pointer = scratch;
    scratch->cursor = start;
    scratch->word[0] = UNMENDED(scratch) = 0;
    __u64 pages = (size + CPU_PAGE_SIZE - 1) / CPU_PAGE_SIZE;
    bpf_loop(2 * at_most(pages, MAX_SEARCHED_PAGES), search_next_half_page, &pointer, 0);
    if (UNMENDED(scratch))
        await_mending(scratch);
    return 0;
}

struct mapping_facts {
    __u64 flags, inode, has_own_pages, end;
};

static long note_facts(struct task_struct *task __attribute__((unused)), struct vm_area_struct *mapping,
                       struct mapping_facts *facts)
{
    facts->flags = mapping->vm_flags;
    facts->inode = BPF_CORE_READ(mapping, vm_file, f_inode, i_ino);
    facts->has_own_pages = (__u64)BPF_CORE_READ(mapping, anon_vma);
    facts->end = mapping->vm_end;
    return 0;
}

INLINE bool was_searched(struct shared_state *shared, __u64 start, __u64 size)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct searched_range key = {task->group_leader->start_time + task->self_exec_id, start, size,
                                 shared->trap_generation};
    __u32 nothing = 0;
    return size > ALWAYS_SEARCHED_BYTES && bpf_map_update_elem(&searched_ranges, &key, &nothing, BPF_NOEXIST);
}

INLINE void guard_against_copies(struct shared_state *shared, enum copy_hook hook)
{
    const struct pt_regs *registers = user_registers();
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 start = system_call_argument(registers, 0), size = system_call_argument(registers, 1);
    bool makes_executable = system_call_argument(registers, 2) & PROTECTION_EXECUTE;
    bool replaces_program = start < task->mm->end_code && start + size > task->mm->start_code;
    if (hook == HOOK_AFTER_MREMAP)
        start = system_call_result(registers);
    if (hook == HOOK_MPROTECT && !makes_executable)
        return;
    if (hook == HOOK_AFTER_MMAP &&
        !(makes_executable && replaces_program &&
          (system_call_argument(registers, 3) & (MAPPING_FIXED | MAPPING_ANONYMOUS)) == MAPPING_FIXED))
        return;

    struct mapping_facts facts = {0};
    if (FIND_MAPPING(start, note_facts, &facts))
        return;
    bool is_untouched = !facts.inode && !facts.has_own_pages && facts.end >= start + size;
    bool is_moved = hook == HOOK_BEFORE_MREMAP || hook == HOOK_AFTER_MREMAP;
    if (is_untouched || (is_moved && !(facts.flags & VM_EXEC)))
        return;
    if (hook == HOOK_MPROTECT && !replaces_program && was_searched(shared, start, size))
        return;
    struct scratch *scratch = get_scratch(true);
    if (!scratch)
        return;
    MAPPED_INODE(scratch) = facts.inode;
    scratch->word[1] = hook == HOOK_AFTER_MMAP;
    search_range(scratch, start, size);
}
