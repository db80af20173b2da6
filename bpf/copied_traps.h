/*
 * A program that copies its own code copies the traps of uprobes with it. The kernel does not know the copies, and
 * kills a thread that reaches one. So when memory becomes executable, the thread waits while the mender searches it.
 * Small ranges are frequent, and are passed on only if they have the mark of a trap.
 */
#pragma once

#include "bpf/hold.h"
#include "bpf/trap_marks.h"

enum {
    /* A JIT makes the same large range writable and executable by turns, so only the first time is searched. */
    ALWAYS_SEARCHED_BYTES = 16 << 10,
    /* Beyond this, waking the mender costs less than searching here. */
    MAX_SIFTED_BYTES = 128 << 10,
    HALF_PAGE = CPU_PAGE_SIZE / 2, /* what the scratch memory has room for */
    MAX_INQUIRIES = 256,
    PROTECTION_EXECUTE = 4,
    MAPPING_FIXED = 0x10,
    MAPPING_ANONYMOUS = 0x20,
};

#define EVERY_BYTE 0x0101010101010101ULL
#define ALL_TRAPS (BREAKPOINT_BYTE * EVERY_BYTE)

/* The search's names for fields of the scratch memory. Its `cursor` is the address of the bytes in `fetched`. */
#define MAPPED_INODE(scratch) ((scratch)->limit)
#define HAS_MARK(scratch) ((scratch)->offset)
#define LAST_WORD(scratch) ((scratch)->word[0])

INLINE bool is_marked(const struct scratch *scratch, __u64 address, enum trap_edge edge)
{
    __u64 words[2];
    if (bpf_probe_read_user(words, sizeof(words), (const void *)(address - edge)))
        return false;
    __u64 mark = trap_mark(words, edge);
    const __u64 *inode = bpf_map_lookup_elem(&trap_marks, &mark);
    return inode && *inode != MAPPED_INODE(scratch);
}

GLOBAL int sift_edge(struct scratch *scratch, __u64 address, int begins_run)
{
    if (scratch &&
        (begins_run ? is_marked(scratch, address, TRAP_RUN_BEGINS) : is_marked(scratch, address, TRAP_RUN_ENDS)))
        HAS_MARK(scratch) = true;
    return 0;
}

GLOBAL int sift_word(struct scratch *scratch, __u64 address, __u64 word, __u64 last_word)
{
    bool was_in_run = last_word >> 56 == BREAKPOINT_BYTE;
    for (int i = 0; i < 8; i++) {
        bool is_in_run = (__u8)(word >> 8 * i) == BREAKPOINT_BYTE;
        if (is_in_run != was_in_run)
            sift_edge(scratch, address + i - was_in_run, is_in_run);
        was_in_run = is_in_run;
    }
    return 0;
}

static long sift_next_word(__u32 index, struct scratch **pointer)
{
    struct scratch *scratch = *pointer;
    __u64 offset = index * sizeof(__u64) % HALF_PAGE;
    __u64 word = *(__u64 *)&scratch->event.fetched[offset], others = word ^ ALL_TRAPS, last_word = LAST_WORD(scratch);
    bool has_trap = (others - EVERY_BYTE) & ~others & 0x80 * EVERY_BYTE;
    LAST_WORD(scratch) = word;
    if (last_word >> 56 == BREAKPOINT_BYTE ? others != 0 : has_trap)
        sift_word(scratch, scratch->cursor + offset, word, last_word);
    return 0;
}

/* A copy has just been written, so its pages are resident. */
static long sift_next_half_page(__u32 turn __attribute__((unused)), struct scratch **pointer)
{
    struct scratch *scratch = *pointer, *again = scratch;
    if (read_user(scratch->event.fetched, HALF_PAGE, scratch->cursor, false))
        bpf_loop(HALF_PAGE / sizeof(__u64), sift_next_word, &again, 0);
    scratch->cursor += HALF_PAGE;
    return HAS_MARK(scratch) != 0;
}

GLOBAL int has_mark(__u64 start, __u64 size, __u64 mapped_inode)
{
    struct scratch *scratch = get_scratch(HOME_TASK), *pointer = scratch;
    if (!scratch)
        return true;
    scratch->cursor = start;
    MAPPED_INODE(scratch) = mapped_inode;
    LAST_WORD(scratch) = HAS_MARK(scratch) = 0;
    bpf_loop(size / HALF_PAGE, sift_next_half_page, &pointer, 0);
    return HAS_MARK(scratch) != 0;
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

struct mapping_inquiry {
    __u64 address;
    long result;
    struct mapping_facts facts;
};

/*
 * Many tries are needed: attaching uprobes takes the lock of the mappings again and again, and that is just when a copy
 * gets traps.
 */
static long inquire_again(__u32 turn, struct mapping_inquiry *inquiry)
{
    struct mapping_facts facts = {0};
    if (turn)
        yield_to_others();
    inquiry->result = bpf_find_vma(bpf_get_current_task_btf(), inquiry->address, note_facts, &facts, 0);
    inquiry->facts = facts;
    return inquiry->result != -ERROR_BUSY;
}

/*
 * Notes a change of a large range's protection. Returns whether the range has been searched and then made writable, as
 * a JIT does. A range that becomes executable twice without that step is a new mapping at an old address.
 */
INLINE bool is_toggled(struct shared_state *shared, __u64 start, __u64 size, bool makes_executable)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct searched_range key = {task->group_leader->start_time + task->self_exec_id, start, size,
                                 shared->trap_generation};
    if (size <= ALWAYS_SEARCHED_BYTES)
        return false;
    __u32 no = false, *is_writable = bpf_map_lookup_elem(&searched_ranges, &key);
    if (!is_writable) {
        if (makes_executable)
            bpf_map_update_elem(&searched_ranges, &key, &no, BPF_ANY);
        return false;
    }
    bool was_writable = *is_writable;
    *is_writable = !makes_executable;
    return was_writable;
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
    if (hook == HOOK_MPROTECT && !makes_executable) {
        is_toggled(shared, start, size, false);
        return;
    }
    if (hook == HOOK_AFTER_MMAP &&
        !(makes_executable && replaces_program &&
          (system_call_argument(registers, 3) & (MAPPING_FIXED | MAPPING_ANONYMOUS)) == MAPPING_FIXED))
        return;

    struct mapping_inquiry inquiry = {.address = start};
    bpf_loop(MAX_INQUIRIES, inquire_again, &inquiry, 0);
    struct mapping_facts facts = inquiry.result ? (struct mapping_facts){.flags = VM_EXEC} : inquiry.facts;
    if (inquiry.result && inquiry.result != -ERROR_BUSY)
        return;
    bool is_untouched = !facts.inode && !facts.has_own_pages && facts.end >= start + size;
    bool is_moved = hook == HOOK_BEFORE_MREMAP || hook == HOOK_AFTER_MREMAP;
    if (is_untouched || (is_moved && !(facts.flags & VM_EXEC)))
        return;
    if (hook == HOOK_MPROTECT && !replaces_program && is_toggled(shared, start, size, true))
        return;
    size = (size + CPU_PAGE_SIZE - 1) & -(__u64)CPU_PAGE_SIZE;
    if (hook != HOOK_AFTER_MMAP && size <= MAX_SIFTED_BYTES && !has_mark(start, size, facts.inode))
        return;
    struct ids ids = current_ids();
    struct request request = {.kind = hook == HOOK_AFTER_MMAP ? REQUEST_MEND_FILE : REQUEST_MEND,
                              .pid = ids.pid,
                              .tid = ids.tid,
                              .range = {start, size, facts.inode}};
    if (!ask_and_wait(shared, WAITED_FOR_MENDER, &mender_requests, &request))
        count_trouble(COUNTER_COPIES_UNSEARCHED);
}
