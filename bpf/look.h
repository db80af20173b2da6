/* Reads the registers and state of a thread, wherever it is, and neither stops nor wakes it. */
#pragma once

#include "bpf/arch/thread.h"

struct look_buffer {
    struct thread_look look;
    __u64 words[MAX_KERNEL_FRAMES];
};

/* Not the scratch memory, since the timer's program can interrupt an iterator's. */
MAP(look_buffers, PERCPU_ARRAY, 1, __u32, struct look_buffer, 0);

INLINE bool is_on_cpu(struct task_struct *task)
{
    /* The field's size differs between kernels. */
    __u8 on_cpu = 0;
    bpf_core_read(&on_cpu, sizeof(on_cpu), &task->on_cpu);
    return on_cpu;
}

INLINE __u64 switches_of(struct task_struct *task)
{
    return BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
}

/* The letter that /proc would show. */
INLINE char state_of(struct task_struct *task)
{
    __u32 state = task->__state;
    if (task->flags & PF_EXITING)
        return 'Z';
    if (state & (TASK_STOPPED | TASK_TRACED))
        return state & TASK_TRACED ? 't' : 'T';
    if (state & TASK_INTERRUPTIBLE)
        return 'S';
    return state & ~TASK_WAKING ? 'D' : 'R';
}

INLINE void write_handlers(struct seq_file *out, struct task_struct *task, struct look_buffer *buffer)
{
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        struct k_sigaction *action = action_of(task, i + 1);
        buffer->words[i] = (__u64)BPF_CORE_READ(action, sa.sa_handler);
    }
    bpf_seq_write(out, buffer->words, SIGNAL_COUNT * sizeof(__u64));
}

INLINE void write_look(struct seq_file *out, struct task_struct *task, bool is_first)
{
    __u32 zero = 0;
    struct look_buffer *buffer = bpf_map_lookup_elem(&look_buffers, &zero);
    if (!buffer)
        return;
    struct thread_look *look = &buffer->look;
    look->switches = switches_of(task);
    bool was_on_cpu = is_on_cpu(task);
    const struct pt_regs *registers = (struct pt_regs *)bpf_task_pt_regs(task);
    copy_registers(look->registers, registers);
    undo_uprobe_detour(look->registers, task);
    look->thread_pointer = thread_pointer(task);
    look->system_call = system_call_number(registers);
    look->exec_count = task->self_exec_id;
    look->tid = ids_of(task).tid;
    look->state = state_of(task);
    look->is_traced = task->ptrace != 0;
    look->has_user_stack = !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING));
    long size = bpf_get_task_stack(task, buffer->words, sizeof(buffer->words), 0);
    __u64 kernel_size = at_most(size > 0 ? size : 0, sizeof(buffer->words));
    look->kernel_depth = kernel_size / sizeof(__u64);
    look->handler_count = is_first ? SIGNAL_COUNT : 0;
    look->is_still = !was_on_cpu && !is_on_cpu(task) && switches_of(task) == look->switches;
    bpf_seq_write(out, buffer, sizeof(*look) + kernel_size);
    if (is_first)
        write_handlers(out, task, buffer);
}
