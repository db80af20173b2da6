/* The kernel's structs, with only the fields that bpf/ reads. CO-RE finds their real offsets at load time. */
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    unsigned int flags;
};

struct vm_area_struct {
    unsigned long vm_end;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct mm_struct {
    unsigned long start_code, start_stack;
    struct uprobes_state uprobes_state;
};

struct return_instance {
    unsigned long stack, orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    unsigned long vaddr, xol_vaddr;
    struct return_instance *return_instances;
};

struct thread_struct {
    unsigned long fsbase;
};

struct task_struct {
    unsigned int __state, flags;
    int pid, tgid;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    unsigned long sas_ss_sp, sas_ss_size;
    struct uprobe_task *utask;
    struct thread_struct thread;
};

/* x86-64 */
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, ip, flags, sp;
};

#pragma clang attribute pop

#define PF_EXITING 0x00000004
#define PF_IO_WORKER 0x00000010
#define PF_KTHREAD 0x00200000
#define SIGNAL_GROUP_EXIT 0x00000004
#define PROC_PID_INIT_INO 0xEFFFFFFCU
#define MAX_PID_NS_LEVEL 32
#define MAX_URETPROBE_DEPTH 64
#define UPROBE_XOL_SLOT_BYTES 128
