#include "arch/thread_registers.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

enum {
    KERNEL_ERESTARTNOHAND = 514,
    CODE_SEGMENT_64_BIT = 0x33,
};

#define NAMED(name)                                    \
    {                                                  \
#name, offsetof(struct user_regs_struct, name) \
    }
static const struct {
    const char *name;
    size_t offset;
} layout[REGISTER_COUNT] = {
    NAMED(rax), NAMED(rdx), NAMED(rcx), NAMED(rbx), NAMED(rsi), NAMED(rdi), NAMED(rbp), NAMED(rsp), NAMED(r8),
    NAMED(r9),  NAMED(r10), NAMED(r11), NAMED(r12), NAMED(r13), NAMED(r14), NAMED(r15), NAMED(rip), NAMED(eflags),
};

const char *thread_register_name(unsigned number)
{
    return layout[number].name;
}

static bool read_both(pid_t tid, struct user_regs_struct *general, struct user_fpregs_struct *floating, GError **error)
{
    if (ptrace(PTRACE_GETREGS, tid, NULL, general) < 0 || ptrace(PTRACE_GETFPREGS, tid, NULL, floating) < 0)
        return fail_errno(error, "cannot read the registers of thread %d", tid);
    return true;
}

bool thread_read_registers(pid_t tid, struct thread_registers *registers, GError **error)
{
    struct user_regs_struct general;
    struct user_fpregs_struct floating;
    if (!read_both(tid, &general, &floating, error))
        return false;
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        memcpy(&registers->general[i], (char *)&general + layout[i].offset, sizeof(uint64_t));
    memcpy(registers->vectors, floating.xmm_space, sizeof registers->vectors);
    registers->thread_pointer = general.fs_base;
    registers->in_system_call = (int64_t)general.orig_rax >= 0;
    return true;
}

bool thread_write_registers(pid_t tid, const struct thread_registers *registers, GError **error)
{
    struct user_regs_struct general;
    struct user_fpregs_struct floating;
    if (!read_both(tid, &general, &floating, error))
        return false;
    /* The kernel restarts a system call by stepping the pc back, which would be wrong anywhere else. */
    if (general.rip != registers->general[REGISTER_PC])
        general.orig_rax = UINT64_MAX;
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        memcpy((char *)&general + layout[i].offset, &registers->general[i], sizeof(uint64_t));
    bool vectors_change = memcmp(floating.xmm_space, registers->vectors, sizeof registers->vectors) != 0;
    memcpy(floating.xmm_space, registers->vectors, sizeof registers->vectors);
    if (ptrace(PTRACE_SETREGS, tid, NULL, &general) < 0 ||
        (vectors_change && ptrace(PTRACE_SETFPREGS, tid, NULL, &floating) < 0))
        return fail_errno(error, "cannot write the registers of thread %d", tid);
    return true;
}

/* The calls that give EINTR at a mere stop, having done nothing. Others, such as close(), must not run twice. */
static bool can_repeat(uint64_t system_call)
{
    static const uint64_t calls[] = {
        SYS_epoll_wait, SYS_epoll_pwait,   SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,          SYS_semtimedop,
        SYS_read,       SYS_readv,         SYS_recvfrom,     SYS_recvmsg,         SYS_recvmmsg,       SYS_accept,
        SYS_accept4,    SYS_connect,       SYS_write,        SYS_writev,          SYS_sendto,         SYS_sendmsg,
        SYS_sendmmsg,   SYS_sendfile,      SYS_splice,       SYS_io_getevents,    SYS_io_uring_enter, SYS_preadv2,
        SYS_pwritev2,   SYS_io_pgetevents,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        if (calls[i] == system_call)
            return true;
    return false;
}

void thread_undo_interruption(pid_t tid)
{
    struct user_regs_struct general;
    if (ptrace(PTRACE_GETREGS, tid, NULL, &general) < 0)
        return;
    if ((int64_t)general.rax == -EINTR && general.cs == CODE_SEGMENT_64_BIT && can_repeat(general.orig_rax))
        ptrace(PTRACE_POKEUSER, tid, layout[REGISTER_RAX].offset, (long)-KERNEL_ERESTARTNOHAND);
}
