#include "ptrace/signal_record.h"

#include <signal.h>
#include <sys/ptrace.h>

#include "base/clock.h"
#include "proc/proc.h"

/* The first process of a namespace dies only of a fault. */
static bool is_fatal(const struct proc_status *status, const siginfo_t *about)
{
    bool is_default = !((status->caught_signals | status->ignored_signals) >> (about->si_signo - 1) & 1);
    return is_default && signal_kills_by_default(about->si_signo) && (status->inner_pid != 1 || about->si_code > 0);
}

static void add_argument(struct record *record, enum signal_argument slot, uint64_t word)
{
    struct vm_copy *copy = (struct vm_copy *)((char *)(record + 1) + record->fetched_size);
    *copy = (struct vm_copy){VM_ARGUMENT_ADDRESS(slot), sizeof word};
    memcpy(copy + 1, &word, sizeof word);
    record->fetched_size += sizeof *copy + sizeof word;
}

struct record *signal_record_of(const struct signal_catch *wanted, pid_t tid, int signal)
{
    struct proc_status status;
    struct thread_registers registers;
    siginfo_t about;
    if ((wanted->signal ? wanted->signal != signal : !signal_kills_by_default(signal)) ||
        ptrace(PTRACE_GETSIGINFO, tid, NULL, &about) < 0 || !proc_read_status(tid, &status, NULL) ||
        (!wanted->signal && !is_fatal(&status, &about)) || !thread_read_registers(tid, &registers, NULL))
        return NULL;
    struct record *record = g_malloc0(sizeof *record + VM_ARGUMENT_SLOTS * (sizeof(struct vm_copy) + sizeof(uint64_t)));
    *record = (struct record){clock_now_ns(), RECORD_HOLD, RECORD_UNCHECKED, wanted->site,
                              .thread = {.thread_pointer = registers.thread_pointer, .pid = status.pid, .tid = tid}};
    memcpy(record->thread.registers, registers.general, sizeof registers.general);
    memcpy(record->thread.comm, status.comm, sizeof status.comm);
    add_argument(record, SIGNAL_NUMBER, signal);
    add_argument(record, SIGNAL_CODE, about.si_code);
    if (signal_has_address(signal, about.si_code))
        add_argument(record, SIGNAL_ADDRESS, (uintptr_t)about.si_addr);
    if (signal_has_sender(signal, about.si_code))
        add_argument(record, SIGNAL_SENDER, about.si_pid);
    return record;
}
