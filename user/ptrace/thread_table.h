/*
 * The threads that are seized, and what each is waited for. It lives on the tracer's thread and never blocks.
 * A thread is stopped while it has holds. Without any it is detached at its next stop, unless its process is watched.
 */
#pragma once

#include "ptrace/tracer.h"

enum seized_state {
    SEIZED_RUNNING,
    SEIZED_STOPPING,
    SEIZED_STOPPED,
    SEIZED_GONE, /* killed or detached; if still in the table, it has yet to be reaped */
};

/* Counted by reference (g_atomic_rc_box), since a notice can outlive it and its tid can come back after an exec. */
struct seized_thread {
    pid_t pid, tid;
    enum seized_state state;
    unsigned holds;
    unsigned claimed; /* the holds that the main thread knows of; only it, or a call that it waits for, uses this */
    int report;       /* what waitid() said of the latest stop, and goes on saying while it lasts */
    long signal;      /* that it was stopped at, and takes as it runs on; or 0 */
    bool in_group_stop;
    bool awaits_exec;
    bool has_crashed; /* and has yet to take the signal */
    bool is_unborn;   /* a launched command, held before its first instruction */
    bool announces_stop;
    GQueue records;           /* of the holds that wait for the stop */
    GQueue signalled_records; /* of hardware breakpoints whose SIGURG has not arrived */
};

struct thread_table {
    GHashTable *threads;   /* tid -> struct seized_thread */
    GHashTable *unstopped; /* the set of those tids that are not stopped, and so can have news at any time */
    GHashTable *watches;   /* pid -> how many */
    GHashTable *doomed;    /* pid -> a uint64_t: until when all its threads stay stopped, since one has crashed */
    GArray *catches;       /* struct signal_catch, each of which has a watch if it has a pid */
    struct ring *control, *crashes;
    struct hold_table *holds;
    /* These two take over the record and the error. */
    void (*on_held)(void *user, struct seized_thread *thread, struct record *record);
    void (*on_missed)(void *user, struct record *record, GError *why);
    void (*on_stopped)(void *user, struct seized_thread *thread);
    void (*on_gone)(void *user, struct seized_thread *thread);
    void *user;
};

/* The members from `control` on are the caller's to set. */
void thread_table_init(struct thread_table *table);
void thread_table_deinit(struct thread_table *table);

struct seized_thread *thread_table_find(struct thread_table *table, pid_t tid);

/* Seizes a thread and leaves it running. */
struct seized_thread *thread_table_seize(struct thread_table *table, pid_t pid, pid_t tid, GError **error);

/* Adds a hold, seizing the thread if need be. Unless it is interrupted, it stops at its next signal. */
struct seized_thread *thread_table_hold(struct thread_table *table, pid_t pid, pid_t tid, bool interrupts,
                                        GError **error);
void thread_table_release(struct thread_table *table, struct seized_thread *thread);

bool thread_table_watch(struct thread_table *table, pid_t pid, GError **error);
void thread_table_unwatch(struct thread_table *table, pid_t pid);

/* Takes the rings' records, and then the stops and exits that the kernel has to report. */
void thread_table_poll(struct thread_table *table, bool includes_stopped);

/* Gives up every hold and watch. Threads that have not stopped yet remain until a poll finds them stopped. */
void thread_table_release_all(struct thread_table *table, bool spares_unborn);

/* Whether nothing would be lost if the kernel detached every thread now; and whether any would be. */
bool thread_table_is_idle(const struct thread_table *table);
bool thread_table_has_running(const struct thread_table *table);

/* For when it has. */
void thread_table_forget_all(struct thread_table *table);

/* Sets the error for a thread that could not be seized. */
void thread_explain_refusal(pid_t tid, GError **error);
