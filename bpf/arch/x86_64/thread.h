/* The user-mode state of the current thread on x86-64. */
#pragma once

#include "bpf/task.h"

enum {
    /* In the ucontext_t that the kernel puts on a signal stack, counted from uc_stack.ss_sp. */
    SIGNAL_FRAME_STACK_SIZE = 16,
    SIGNAL_FRAME_SAVED_GOROUTINE = 72, /* r14 */
    SIGNAL_FRAME_SAVED_SP = 144,
    SIGNAL_FRAME_ALIGNMENT = 16,
    /* What the uretprobe trampoline may have pushed. */
    TRAMPOLINE_STACK_BYTES = 32,
    FLAG_TRAP = 1 << 8,
    USER_ADDRESS_BITS = 47,
};

INLINE struct pt_regs *user_registers(void)
{
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

#define OPCODE_CALL 0xe8
#define OPCODE_JUMP_BY_SLOT 0x25ff
#define OPCODE_ENDBR64 0xfa1e0ff3
#define PREFIX_BND 0xf2

INLINE __u64 stack_pointer(const struct pt_regs *registers)
{
    return registers->sp;
}

INLINE __u64 thread_pointer(struct task_struct *task)
{
    return task->thread.fsbase;
}

INLINE __u64 return_address_at(__u64 frame_address)
{
    return peek_user(frame_address - sizeof(__u64));
}

/* Whether the call before a return address always calls this entry, or an entry of the PLT. */
INLINE bool is_fixed_call(__u64 return_address, __u64 entry)
{
    __u64 bytes = peek_user(return_address - sizeof(__u64)), target = return_address + (__s32)(bytes >> 32);
    if ((__u8)(bytes >> 24) != OPCODE_CALL)
        return false;
    __u64 start = target == entry ? OPCODE_JUMP_BY_SLOT : peek_user(target);
    start >>= (__u32)start == OPCODE_ENDBR64 ? 32 : 0;
    start >>= (__u8)start == PREFIX_BND ? 8 : 0;
    return (__u16)start == OPCODE_JUMP_BY_SLOT;
}

/* The first three are also the registers of a function's arguments. A system call changes none of the six. */
INLINE __u64 system_call_argument(const struct pt_regs *registers, const int index)
{
    return index == 0   ? registers->di
           : index == 1 ? registers->si
           : index == 2 ? registers->dx
           : index == 3 ? registers->r10
           : index == 4 ? registers->r8
                        : registers->r9;
}

/* Whether the thread's system call is from the 32-bit table, in which the numbers mean other calls. */
INLINE bool is_foreign_system_call(struct task_struct *task)
{
    return task->thread_info.status & TS_COMPAT;
}

INLINE bool is_single_stepping(const struct pt_regs *registers)
{
    return registers->flags & FLAG_TRAP;
}

/* A bad address is left to the instruction itself, which then faults as it would have. */
INLINE bool jump_to(struct pt_regs *registers, __u64 address)
{
    if (address >> USER_ADDRESS_BITS)
        return false;
    registers->ip = address;
    return true;
}

/* Does nothing in a thread with a shadow stack, which only the instruction itself can pop. */
INLINE void emulate_return(struct pt_regs *registers)
{
    struct thread_struct___6_6 *thread = (void *)&bpf_get_current_task_btf()->thread;
    if (bpf_core_field_exists(thread->features) && BPF_CORE_READ(thread, features))
        return;
    __u64 sp = registers->sp, address = peek_user(sp);
    /* The kernel takes a pc that has not changed for an instruction that is still to be done. */
    if (address && address != registers->ip && jump_to(registers, address))
        registers->sp = sp + sizeof(__u64);
}

/* The verifier wants each store at a constant offset, so the compiler must not merge them. */
#define SET_REGISTER(number, member)           \
    case number:                               \
        registers->member = value;             \
        __asm__ volatile("/* " #member " */"); \
        break

INLINE void set_register(struct pt_regs *registers, __u32 number, __u64 value)
{
    switch (number) {
        SET_REGISTER(REGISTER_RAX, ax);
        SET_REGISTER(REGISTER_RDX, dx);
        SET_REGISTER(REGISTER_RCX, cx);
        SET_REGISTER(REGISTER_RBX, bx);
        SET_REGISTER(REGISTER_RSI, si);
        SET_REGISTER(REGISTER_RDI, di);
        SET_REGISTER(REGISTER_RBP, bp);
        SET_REGISTER(REGISTER_R8, r8);
        SET_REGISTER(REGISTER_R9, r9);
        SET_REGISTER(REGISTER_R10, r10);
        SET_REGISTER(REGISTER_R11, r11);
        SET_REGISTER(REGISTER_R12, r12);
        SET_REGISTER(REGISTER_R13, r13);
        SET_REGISTER(REGISTER_R14, r14);
        SET_REGISTER(REGISTER_R15, r15);
    }
}

INLINE __u64 system_call_result(const struct pt_regs *registers)
{
    return registers->ax;
}

/* Negative if the thread entered the kernel in another way. */
INLINE __s64 system_call_number(const struct pt_regs *registers)
{
    return registers->orig_ax;
}

/* The kernel's entry code puts -ENOSYS where the result will be. */
INLINE bool is_in_system_call(const struct pt_regs *registers)
{
    enum {
        ERROR_NO_SUCH_CALL = 38
    };
    return system_call_number(registers) >= 0 && (__s64)system_call_result(registers) == -ERROR_NO_SUCH_CALL;
}

INLINE void copy_registers(__u64 *to, const struct pt_regs *from)
{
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
}

INLINE void begin_record(struct record *record, enum record_kind kind, struct ids ids)
{
    copy_registers(record->thread.registers, user_registers());
    bpf_get_current_comm(record->thread.comm, sizeof(record->thread.comm));
    record->thread.thread_pointer = thread_pointer(bpf_get_current_task_btf());
    record->thread.pid = ids.pid;
    record->thread.tid = ids.tid;
    record->kind = kind;
    record->function = record->entry_site = record->trail_length = 0;
    record->flags = record->site = record->fetched_size = record->kernel_depth = 0;
    record->cgroup = record->amount = record->frame = record->goroutine = 0;
    record->return_address = record->switches.goroutine_sp = record->switches.thread_sp = 0;
    __builtin_memset(record->stack, 0, sizeof(record->stack));
}

/*
 * A thread can be found in the uretprobe trampoline, or in the kernel's copy of a probed instruction. This gives it the
 * pc that the program itself would have, and returns whether it was in either place.
 */
INLINE bool undo_uprobe_detour(__u64 *registers, struct task_struct *task)
{
    __u64 *pc = &registers[REGISTER_PC], *sp = &registers[REGISTER_SP];
    struct uprobe_task *probed = task->utask;
    if (!probed)
        return false;
    struct return_instance *pending = probed->return_instances;
    if (*pc - task->mm->uprobes_state.xol_area->vaddr < UPROBE_XOL_SLOT_BYTES) {
        if (pending && pending->stack + sizeof(__u64) - *sp <= TRAMPOLINE_STACK_BYTES) {
            *pc = pending->orig_ret_vaddr;
            *sp = pending->stack + sizeof(__u64);
        }
        return true;
    }
    if (*pc - probed->xol_vaddr >= UPROBE_XOL_SLOT_BYTES)
        return false;
    *pc += probed->vaddr - probed->xol_vaddr;
    return true;
}

/* For the current thread, in the kernel: whether its pc may be one past a uprobe whose instruction has not run. */
INLINE bool may_be_in_trap(const __u64 *registers, struct task_struct *task)
{
    return task->utask && (__u8)peek_user(registers[REGISTER_PC] - 1) == BREAKPOINT_BYTE;
}
