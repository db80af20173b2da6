/* The user-mode state of the current thread on x86-64. */
#pragma once

#include "bpf/task.h"

enum {
    BREAKPOINT_BYTE = 0xcc,
    /* In the ucontext_t that the kernel puts on a signal stack, counted from uc_stack.ss_sp. */
    SIGNAL_FRAME_STACK_SIZE = 16,
    SIGNAL_FRAME_SAVED_SP = 144,
    SIGNAL_FRAME_ALIGNMENT = 16,
    /* What the uretprobe trampoline may have pushed. */
    TRAMPOLINE_STACK_BYTES = 32,
};

INLINE struct pt_regs *user_registers(void)
{
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

INLINE __u64 stack_pointer(const struct pt_regs *registers)
{
    return registers->sp;
}

INLINE __u64 thread_pointer(struct task_struct *task)
{
    return task->thread.fsbase;
}

INLINE void begin_record(struct record *record, enum record_kind kind, struct ids ids)
{
    const struct pt_regs *from = user_registers();
    __u64 *to = record->thread.registers;
    to[REGISTER_RAX] = from->ax;
    to[REGISTER_RDX] = from->dx;
    to[REGISTER_RCX] = from->cx;
    to[REGISTER_RBX] = from->bx;
    to[REGISTER_RSI] = from->si;
    to[REGISTER_RDI] = from->di;
    to[REGISTER_RBP] = from->bp;
    to[REGISTER_RSP] = from->sp;
    to[REGISTER_R8] = from->r8;
    to[REGISTER_R9] = from->r9;
    to[REGISTER_R10] = from->r10;
    to[REGISTER_R11] = from->r11;
    to[REGISTER_R12] = from->r12;
    to[REGISTER_R13] = from->r13;
    to[REGISTER_R14] = from->r14;
    to[REGISTER_R15] = from->r15;
    to[REGISTER_RIP] = from->ip;
    to[REGISTER_FLAGS] = from->flags;
    bpf_get_current_comm(record->thread.comm, sizeof(record->thread.comm));
    record->thread.pid = ids.pid;
    record->thread.tid = ids.tid;
    record->kind = kind;
    record->flags = record->site = record->fetched_size = record->kernel_depth = 0;
    record->cgroup = record->amount = record->frame = record->goroutine = 0;
    __builtin_memset(record->stack, 0, sizeof(record->stack));
}

INLINE __u64 peek_user(__u64 address)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (const void *)address);
    return word;
}

/* A sample can fall inside the kernel's handling of a uprobe. This gives it the pc that the program itself has. */
INLINE void undo_uprobe_detour(struct record *record, struct task_struct *task)
{
    __u64 *pc = &record->thread.registers[REGISTER_PC], *sp = &record->thread.registers[REGISTER_SP];
    struct uprobe_task *probed = task->utask;
    if (!probed)
        return;
    struct return_instance *pending = probed->return_instances;
    if (*pc - task->mm->uprobes_state.xol_area->vaddr < UPROBE_XOL_SLOT_BYTES) {
        if (pending && pending->stack + sizeof(__u64) - *sp <= TRAMPOLINE_STACK_BYTES) {
            *pc = pending->orig_ret_vaddr;
            *sp = pending->stack + sizeof(__u64);
        }
    } else if (*pc - probed->xol_vaddr < UPROBE_XOL_SLOT_BYTES) {
        *pc += probed->vaddr - probed->xol_vaddr;
    } else if (record->kernel_depth && (__u8)peek_user(*pc - 1) == BREAKPOINT_BYTE) {
        record->flags |= RECORD_MAYBE_IN_TRAP;
    }
}
