/*
 * Suspends threads without interrupting them, since an interruption cuts a system call short or restarts its timeout.
 *
 * A thread is pursued with uprobes that stop only such threads. One that runs gets them where it has lately been. One
 * that sleeps in the kernel gets them where it will come back, and on the signal handlers. It is then "parked": it
 * can run no code of its own, and counts as stopped though nothing has touched it. Code that takes no uprobes is
 * stopped by a signal, which a timer sends only while the thread is in user mode.
 */
#pragma once

#include "engine/engine.h"
#include "ptrace/tracer.h"

/* The calls come from the main context. */
struct suspender_observer {
    /* A uprobe has stopped a thread, with a hold that is now the observer's. It can come just after a cancel. */
    void (*on_caught)(void *user, const struct probe_stop *stop);
    /* A thread has been parked, or has got away and is pursued again. */
    void (*on_parking_changed)(void *user, pid_t tid);
    /* It cannot be stopped, and is pursued no more. */
    void (*on_given_up)(void *user, pid_t tid, const GError *why);
    void *user;
};

struct suspender *suspender_create(struct engine *engine, const struct suspender_observer *observer);
void suspender_destroy(struct suspender *suspender);

/* Borrows the invocation until the pursuit is cancelled, taken over or given up. */
bool suspender_pursue(struct suspender *suspender, const struct invocation *invocation, GError **error);
void suspender_cancel(struct suspender *suspender, pid_t tid);

/* For the tracer's on_suspended. If the pursuit has stopped the thread that way, it ends, and its hold is the caller's.
 */
bool suspender_take_over(struct suspender *suspender, pid_t tid);

/* NULL unless the thread is parked. They have no vectors, and last until the main context runs again. */
const struct thread_registers *suspender_parked_registers(const struct suspender *suspender, pid_t tid);
