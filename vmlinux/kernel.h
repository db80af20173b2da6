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

struct list_head {
    struct list_head *next, *prev;
};

struct sigpending {
    struct list_head list;
};

struct signal_struct {
    struct sigpending shared_pending;
    atomic_t live;
    int group_exit_code;
    unsigned int flags;
};

struct super_block {
    unsigned int s_dev;
    unsigned long s_magic;
};

struct inode {
    struct super_block *i_sb;
    unsigned long i_ino;
    long long i_ctime_sec;
    unsigned int i_ctime_nsec;
};

struct timespec64 {
    long long tv_sec;
    long tv_nsec;
};

/* struct inode as Linux 6.1 and 6.6 have it. CO-RE ignores a name from its three underscores on. */
struct inode___6_1 {
    struct timespec64 i_ctime;
};

struct inode___6_6 {
    struct timespec64 __i_ctime;
};

struct file {
    struct inode *f_inode;
};

struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_flags;
    struct anon_vma *anon_vma;
    struct file *vm_file;
};

struct sigaction {
    void (*sa_handler)(int);
};

struct k_sigaction {
    struct sigaction sa;
};

struct sighand_struct {
    struct k_sigaction action[64];
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct mm_struct {
    unsigned long start_code, end_code, start_stack;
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

struct kernel_siginfo {
    int si_signo;
    int si_code; /* above 0 if the kernel itself raised the signal */
    union __sifields {
        struct {
            int _pid;
        } _kill;
        struct {
            void *_addr;
        } _sigfault;
    } _sifields;
};

struct sigqueue {
    struct list_head list;
    struct kernel_siginfo info;
};

struct uprobe {
    struct list_head consumers;
};

struct uprobe_consumer {
    void *handler;
    struct list_head cons_node;
};

struct bpf_uprobe_multi_link {
    struct task_struct *task;
};

struct bpf_uprobe {
    struct bpf_uprobe_multi_link *link;
    long long offset;
    struct uprobe *uprobe;
    struct uprobe_consumer consumer;
};

struct bpf_uprobe_multi_run_ctx {
    struct bpf_uprobe *uprobe;
};

/* These three differ between CPUs, and are x86-64's. */
struct thread_info {
    unsigned int status;
};

struct thread_struct___6_6 {
    unsigned long features; /* not 0 if the thread has a shadow stack */
};

struct thread_struct {
    unsigned long fsbase;
};

struct seccomp {
    int mode;
};

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state, flags, ptrace;
    struct bpf_run_ctx *bpf_ctx;
    int on_cpu, pid, tgid;
    struct sched_entity se;
    unsigned long nvcsw, nivcsw;
    __u64 start_time, self_exec_id;
    struct sighand_struct *sighand;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    unsigned long sas_ss_sp, sas_ss_size;
    struct seccomp seccomp;
    struct uprobe_task *utask;
    struct thread_struct thread;
};

struct hrtimer {
    __s64 _softexpires;
};

struct hw_perf_event {
    struct hrtimer hrtimer;
    __u64 interrupts;
};

struct perf_event {
    struct hw_perf_event hw;
};

/* What the context of a perf event's program really points to. */
struct bpf_perf_event_data_kern {
    struct perf_event *event;
};

struct bpf_map {
    unsigned int id;
};

struct bpf_iter_meta {
    struct seq_file *seq;
    __u64 session_id, seq_num;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

/* x86-64's. */
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, flags, sp;
};

#pragma clang attribute pop

/* The kernel knows this by its name and size. */
struct bpf_task_work {
    __u64 opaque;
} __attribute__((aligned(8)));

/* struct bpf_perf_event_data of <linux/bpf_perf_event.h>, with the whole of x86-64's pt_regs. */
struct breakpoint_context {
    __u64 general[16], ip, rest[4];
    __u64 sample_period, address;
};

#define TASK_INTERRUPTIBLE 0x00000001
#define TASK_STOPPED 0x00000004
#define TASK_TRACED 0x00000008
#define TASK_WAKING 0x00000200
#define VM_EXEC 0x00000004
#define VM_PFNMAP 0x00000400
#define VM_IO 0x00004000
#define FUSE_SUPER_MAGIC 0x65735546
#define PF_EXITING 0x00000004
#define PF_IO_WORKER 0x00000010
#define PF_KTHREAD 0x00200000
#define SIGNAL_GROUP_EXIT 0x00000004
#define SIGNAL_UNKILLABLE 0x00000040
#define TS_COMPAT 0x0002 /* x86-64's */
#define PROC_PID_INIT_INO 0xEFFFFFFCU
#define MAX_PID_NS_LEVEL 32
#define MAX_URETPROBE_DEPTH 64
#define UPROBE_XOL_SLOT_BYTES 128
