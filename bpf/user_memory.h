/*
 * Reading the current thread's memory without a wait that might never end. A page that is not resident may be one that
 * the target serves itself, through userfaultfd or FUSE, and the thread that would serve it may be this one.
 */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "vmlinux/kernel.h"

#define INLINE static __always_inline
/* Verified once, whatever the number of callers. Such a function must check its pointers for NULL. */
#define GLOBAL __attribute__((noinline))

enum {
    ERROR_BUSY = 16,
    ERROR_EXISTS = 17,
    MAPPING_LOOKUP_ATTEMPTS = 4,
};

/* Set only where there are tracepoints, whose arguments can point into the kernel. */
const volatile bool reads_kernel_memory;

INLINE bool is_kernel_address(__u64 address)
{
    return reads_kernel_memory && (__s64)address < 0;
}

/* Waits while another thread changes the mappings, and lets the scheduler run. Only for sleepable programs. */
INLINE void yield_to_others(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    char byte;
    bpf_copy_from_user_task(&byte, 1, (const void *)task->mm->start_stack, task, 0);
}

/* bpf_find_vma() for a sleepable program, which can wait for the lock that the helper only tries. */
#define FIND_MAPPING(address, visit, context)                                                          \
    ({                                                                                                 \
        long result = -ERROR_BUSY;                                                                     \
        for (int attempt = 0; attempt < MAPPING_LOOKUP_ATTEMPTS && result == -ERROR_BUSY; attempt++) { \
            if (attempt)                                                                               \
                yield_to_others();                                                                     \
            result = bpf_find_vma(bpf_get_current_task_btf(), address, visit, context, 0);             \
        }                                                                                              \
        result;                                                                                        \
    })

static long judge_mapping(struct task_struct *task __attribute__((unused)), struct vm_area_struct *mapping,
                          __u64 *is_safe)
{
    bool is_device = mapping->vm_flags & (VM_IO | VM_PFNMAP);
    *is_safe = !is_device && BPF_CORE_READ(mapping, vm_file, f_inode, i_sb, s_magic) != FUSE_SUPER_MAGIC;
    return 0;
}

GLOBAL int may_bring_in(__u64 address)
{
    __u64 is_safe = false;
    FIND_MAPPING(address, judge_mapping, &is_safe);
    return is_safe != 0;
}

/* For at most a page of bytes. Unlike bpf_copy_from_user(), this helper fails where userfaultfd would be asked. */
INLINE bool read_user_bringing_in(void *to, __u64 size, __u64 address)
{
    return may_bring_in(address) && may_bring_in(address + size - 1) &&
           !bpf_copy_from_user_task(to, size, (const void *)address, bpf_get_current_task_btf(), 0);
}

/* Only a sleepable program can bring in a page that is not resident. */
INLINE bool read_user(void *to, __u64 size, __u64 address, bool sleepable)
{
    if (is_kernel_address(address))
        return !bpf_probe_read_kernel(to, size, (const void *)address);
    if (!bpf_probe_read_user(to, size, (const void *)address))
        return true;
    return sleepable && read_user_bringing_in(to, size, address);
}

INLINE __u64 peek_user(__u64 address)
{
    __u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (const void *)address);
    return word;
}
