/*
 * The thread that owns the control ring and every ptrace call, so that a thread waiting in BPF is seized at once
 * whatever the main thread is doing. It interrupts a thread only where that is known to be in no system call. The
 * kernel undoes all of it if snag dies. These functions are for the main thread, and the callbacks come on its context.
 *
 * The tracer owns SIGCHLD. A wait for snag's own child also reports, and uses up, that child's ptrace stops: wait for
 * it only once its pidfd is readable.
 */
#pragma once

#include <sys/types.h>

#include "arch/thread_registers.h"
#include "bpf/hold_table.h"
#include "bpf/shared.h"
#include "kernel/ring.h"

struct tracer_setup {
    struct ring *control;     /* borrowed; NULL if there is no BPF */
    struct hold_table *holds; /* shared with BPF */
    /* The thread of a RECORD_HOLD has stopped, and stays so until tracer_release(). */
    void (*on_held)(void *user, const struct record *record);
    /* It could not be stopped, and runs on. `why` names the cause, such as another tracer. */
    void (*on_missed)(void *user, const struct record *record, const GError *why);
    void *user;
};

struct tracer *tracer_create(const struct tracer_setup *setup, GError **error);

/* Lets every thread go. */
void tracer_destroy(struct tracer *tracer);

/* Lets go of every thread but a command's that has not begun, and stops none from now on. Any thread may call this. */
void tracer_abandon(struct tracer *tracer);

/* Makes the callbacks that are due now, without waiting for the main context. */
void tracer_dispatch(struct tracer *tracer);

/*
 * Seizes a child of snag, writes a byte to `go_fd` to let it exec, and waits until it is held before the new
 * program's first instruction. STATUS_PERMISSION_DENIED: it could not be seized, and nothing was written.
 * STATUS_ABORTED: it exited instead. The tracer never reaps a child of snag.
 */
bool tracer_hold_at_exec(struct tracer *tracer, pid_t pid, int go_fd, GError **error);

/* For a forked child that is to inherit SIGCHLD as snag did. */
void tracer_restore_child_signal(const struct tracer *tracer);

/* Gives up one hold on a thread. It runs on when none is left. */
void tracer_release(struct tracer *tracer, pid_t tid);

struct tracer_observer {
    /* A thread that was asked to suspend has stopped. It may have been released since: see tracer_is_stopped(). */
    void (*on_suspended)(void *user, pid_t tid);
    /* A held thread has ended, and its holds with it. */
    void (*on_gone)(void *user, pid_t tid);
    /* Comes after the setup's on_missed. */
    void (*on_missed)(void *user, const struct record *record, const GError *why);
    void *user;
};

/* There is one observer at most; NULL removes it. */
void tracer_observe(struct tracer *tracer, const struct tracer_observer *observer);

/* Fails, with the cause, for a thread that snag could not seize. `*may_be_held` tells whether it has seized it. */
bool tracer_check_stoppable(pid_t tid, bool *may_be_held, GError **error);

enum suspend_way {
    SUSPEND_IF_HELD,   /* only if the tracer has it stopped already, or keeps it in a group stop */
    SUSPEND_NOW,       /* the caller has just seen it where an interruption does no harm */
    SUSPEND_AT_SIGNAL, /* when the `interrupt` program sends its signal */
};

/* Takes one hold on a thread. Releasing the hold before the thread has stopped cancels it. */
bool tracer_suspend(struct tracer *tracer, pid_t pid, pid_t tid, enum suspend_way way, GError **error);
bool tracer_is_stopped(struct tracer *tracer, pid_t tid);

/* For a stopped thread. The general registers change all at once. */
bool tracer_read_registers(struct tracer *tracer, pid_t tid, struct thread_registers *registers, GError **error);
bool tracer_write_registers(struct tracer *tracer, pid_t tid, const struct thread_registers *registers, GError **error);

/* Writes only what the process itself could write. */
bool tracer_write_memory(pid_t tid, uint64_t address, const void *bytes, size_t size, GError **error);

/*
 * Keeps all threads of a process seized while they run, for hardware breakpoints: their program sends a RECORD_HOLD
 * with ticket 0 and SIGURG, and the thread is held, before the instruction, when that signal arrives. Calls nest.
 * An exec ends the watch.
 */
bool tracer_watch(struct tracer *tracer, pid_t pid, GError **error);
void tracer_unwatch(struct tracer *tracer, pid_t pid);

struct signal_catch {
    pid_t pid;  /* 0: that of any thread that has crashed */
    int signal; /* 0: any that would end the process */
    uint32_t site;
};

/*
 * Watches a process, and holds a thread that is about to take that signal, with a RECORD_HOLD of that site. The thread
 * takes the signal when it is released.
 */
bool tracer_catch_signal(struct tracer *tracer, struct signal_catch wanted, GError **error);

/* The same for any thread that BPF's ring of crashes tells of. This seizes none before it has crashed. */
bool tracer_catch_crashes(struct tracer *tracer, int ring_fd, size_t ring_size, uint32_t site, GError **error);

/* Those of a range of sites, in one process or with 0 in all. */
void tracer_uncatch_signals(struct tracer *tracer, pid_t pid, uint32_t first_site, uint32_t count);
