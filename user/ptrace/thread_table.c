#include "ptrace/thread_table.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arch/thread_registers.h"
#include "base/clock.h"
#include "proc/proc.h"
#include "ptrace/signal_record.h"

#define SIGNAL_PATIENCE_NS NS_PER_SECOND
#define DEATH_PATIENCE_NS NS_PER_SECOND

static void poll_thread(struct thread_table *table, struct seized_thread *thread);

void thread_table_init(struct thread_table *table)
{
    table->threads = g_hash_table_new_full(NULL, NULL, NULL, g_atomic_rc_box_release);
    table->unstopped = g_hash_table_new(NULL, NULL);
    table->watches = g_hash_table_new(NULL, NULL);
    table->doomed = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    table->catches = g_array_new(false, false, sizeof(struct signal_catch));
}

void thread_table_deinit(struct thread_table *table)
{
    g_hash_table_unref(table->threads);
    g_hash_table_unref(table->unstopped);
    g_hash_table_unref(table->watches);
    g_hash_table_unref(table->doomed);
    g_array_unref(table->catches);
}

struct seized_thread *thread_table_find(struct thread_table *table, pid_t tid)
{
    return g_hash_table_lookup(table->threads, GINT_TO_POINTER(tid));
}

static unsigned watch_count(const struct thread_table *table, pid_t pid)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(table->watches, GINT_TO_POINTER(pid)));
}

static void set_state(struct thread_table *table, struct seized_thread *thread, enum seized_state state)
{
    thread->state = state;
    if (state == SEIZED_STOPPED)
        g_hash_table_remove(table->unstopped, GINT_TO_POINTER(thread->tid));
    else
        g_hash_table_add(table->unstopped, GINT_TO_POINTER(thread->tid));
}

/* `chosen` has tids for keys. Visiting a thread can remove it, or others. */
static void visit_threads(struct thread_table *table, GHashTable *chosen,
                          void (*visit)(struct thread_table *table, struct seized_thread *thread))
{
    guint count;
    g_autofree gpointer *tids = g_hash_table_get_keys_as_array(chosen, &count);
    for (guint i = 0; i < count; i++) {
        struct seized_thread *thread = g_hash_table_lookup(table->threads, tids[i]);
        if (thread)
            visit(table, thread);
    }
}

static void miss(struct thread_table *table, struct record *record, enum status status, const char *reason)
{
    GError *why = NULL;
    error_set(&why, status, "cannot stop thread %d: %s", (pid_t)record->thread.tid, reason);
    table->on_missed(table->user, record, why);
}

static void miss_all(struct thread_table *table, GQueue *records, enum status status, const char *reason)
{
    while (!g_queue_is_empty(records))
        miss(table, g_queue_pop_head(records), status, reason);
}

static void miss_crash(struct thread_table *table, pid_t pid, pid_t tid, const char *reason)
{
    for (size_t i = 0; i < table->catches->len; i++) {
        const struct signal_catch *wanted = &g_array_index(table->catches, struct signal_catch, i);
        struct record record = {.site = wanted->site, .thread = {.pid = pid, .tid = tid}};
        if (!wanted->pid)
            miss(table, g_memdup2(&record, sizeof record), STATUS_UNAVAILABLE, reason);
    }
}

/* Returns whether this thread has crashed. If so the others stay stopped for a while, or one might exit first. */
static bool note_leaving(struct thread_table *table, const struct seized_thread *thread)
{
    uint64_t *until_ns = g_hash_table_lookup(table->doomed, GINT_TO_POINTER(thread->pid));
    bool is_culprit = until_ns && signal_is_of_crash(thread->signal);
    if (is_culprit)
        *until_ns = clock_now_ns() + DEATH_PATIENCE_NS;
    return is_culprit;
}

static void mark_gone(struct thread_table *table, struct seized_thread *thread)
{
    note_leaving(table, thread);
    if (thread->has_crashed)
        miss_crash(table, thread->pid, thread->tid, "it has died of its crash already");
    thread->has_crashed = false;
    miss_all(table, &thread->records, STATUS_NOT_FOUND, "it has ended");
    miss_all(table, &thread->signalled_records, STATUS_NOT_FOUND, "it has ended");
    bool was_wanted = thread->holds > 0 || thread->awaits_exec;
    set_state(table, thread, SEIZED_GONE);
    thread->holds = 0;
    thread->awaits_exec = false;
    if (was_wanted)
        table->on_gone(table->user, thread);
}

static void forget(struct thread_table *table, struct seized_thread *thread)
{
    mark_gone(table, thread);
    g_hash_table_remove(table->unstopped, GINT_TO_POINTER(thread->tid));
    g_hash_table_remove(table->threads, GINT_TO_POINTER(thread->tid));
}

static struct seized_thread *remember(struct thread_table *table, pid_t pid, pid_t tid, enum seized_state state)
{
    struct seized_thread *earlier = thread_table_find(table, tid);
    if (earlier)
        forget(table, earlier);
    struct seized_thread *thread = g_atomic_rc_box_new0(struct seized_thread);
    *thread = (struct seized_thread){.pid = pid, .tid = tid};
    set_state(table, thread, state);
    g_hash_table_insert(table->threads, GINT_TO_POINTER(tid), thread);
    return thread;
}

void thread_explain_refusal(pid_t tid, GError **error)
{
    struct proc_status status, other;
    bool is_traced = proc_read_tracer_status(tid, &other);
    if (!proc_read_status(tid, &status, NULL) || status.state == 'Z' || status.state == 'X')
        error_set(error, STATUS_NOT_FOUND, "cannot stop thread %d: it has ended", tid);
    else if (is_traced)
        error_set(error, STATUS_UNAVAILABLE, "cannot stop thread %d: %s (pid %d) is tracing it; detach that first", tid,
                  other.comm, other.pid);
    else
        error_set(error, STATUS_PERMISSION_DENIED,
                  "cannot stop thread %d: ptrace is not permitted; run as root, or see `snag check`", tid);
}

struct seized_thread *thread_table_seize(struct thread_table *table, pid_t pid, pid_t tid, GError **error)
{
    /* After an exec, the tid may belong to another thread than the one that is remembered. */
    struct seized_thread *thread = thread_table_find(table, tid);
    if (thread && thread->state == SEIZED_STOPPED)
        poll_thread(table, thread);
    if (ptrace(PTRACE_SEIZE, tid, NULL, PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE) == 0)
        return remember(table, pid, tid, SEIZED_RUNNING);
    thread = thread_table_find(table, tid);
    if (thread && thread->state != SEIZED_GONE)
        return thread;
    thread_explain_refusal(tid, error);
    return NULL;
}

static bool seize_unknown_threads(struct thread_table *table, pid_t pid, bool *found_any, GError **error)
{
    g_autoptr(GArray) tids = proc_list_threads(pid, error);
    if (!tids)
        return false;
    for (guint i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        g_autoptr(GError) why = NULL;
        if (thread_table_find(table, tid))
            continue;
        if (thread_table_seize(table, pid, tid, &why)) {
            *found_any = true;
            continue;
        }
        bool came_by_clone = proc_tracer_of(tid) == gettid();
        if (why->code != STATUS_NOT_FOUND && !came_by_clone) {
            g_propagate_error(error, g_steal_pointer(&why));
            return false;
        }
    }
    return true;
}

static bool seize_all_threads(struct thread_table *table, pid_t pid, GError **error)
{
    for (bool found_any = true; found_any;) {
        found_any = false;
        if (!seize_unknown_threads(table, pid, &found_any, error))
            return false;
    }
    return true;
}

static void interrupt(struct seized_thread *thread)
{
    if (thread->state != SEIZED_RUNNING)
        return;
    ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
    thread->state = SEIZED_STOPPING;
}

struct seized_thread *thread_table_hold(struct thread_table *table, pid_t pid, pid_t tid, bool interrupts,
                                        GError **error)
{
    struct seized_thread *thread = thread_table_seize(table, pid, tid, error);
    if (!thread)
        return NULL;
    if (interrupts)
        interrupt(thread);
    thread->holds++;
    return thread;
}

/* Detaching puts a thread back into its process's group stop, if there is one. LISTEN does so for a watched one. */
static void let_go(struct thread_table *table, struct seized_thread *thread)
{
    if (!note_leaving(table, thread) && !thread->has_crashed &&
        g_hash_table_contains(table->doomed, GINT_TO_POINTER(thread->pid)))
        return;
    long signal = thread->signal;
    thread->signal = 0;
    thread->is_unborn = false;
    if (watch_count(table, thread->pid) || thread->awaits_exec || thread->has_crashed) {
        ptrace(thread->in_group_stop ? PTRACE_LISTEN : PTRACE_CONT, thread->tid, NULL, signal);
        set_state(table, thread, SEIZED_RUNNING);
    } else if (ptrace(PTRACE_DETACH, thread->tid, NULL, signal) == 0) {
        forget(table, thread);
    } else {
        mark_gone(table, thread);
    }
}

void thread_table_release(struct thread_table *table, struct seized_thread *thread)
{
    if (thread->holds > 0 && --thread->holds == 0 && thread->state == SEIZED_STOPPED)
        let_go(table, thread);
}

static void announce_records(struct thread_table *table, struct seized_thread *thread)
{
    while (!g_queue_is_empty(&thread->records))
        table->on_held(table->user, thread, g_queue_pop_head(&thread->records));
}

static void take_stop(struct thread_table *table, struct seized_thread *thread)
{
    set_state(table, thread, SEIZED_STOPPED);
    if (thread->holds == 0) {
        let_go(table, thread);
        return;
    }
    announce_records(table, thread);
    table->on_stopped(table->user, thread);
}

static void take_signalled_record(struct thread_table *table, struct record *record)
{
    struct seized_thread *thread = thread_table_find(table, (pid_t)record->thread.tid);
    if (!thread || thread->state == SEIZED_GONE) {
        miss(table, record, STATUS_UNAVAILABLE, "it was not seized yet");
        return;
    }
    g_queue_push_tail(&thread->signalled_records, record);
}

static void take_record(struct thread_table *table, struct record *record)
{
    uint64_t ticket = record->amount;
    if (!ticket) {
        take_signalled_record(table, record);
        return;
    }
    const char *too_late = "snag did not reach it in time";
    if (!hold_swap(table->holds, ticket, ticket | HOLD_CLAIMED)) {
        miss(table, record, STATUS_DEADLINE_EXCEEDED, too_late);
        return;
    }
    GError *why = NULL;
    struct seized_thread *thread =
        thread_table_hold(table, (pid_t)record->thread.pid, (pid_t)record->thread.tid, true, &why);
    if (!hold_swap(table->holds, ticket | HOLD_CLAIMED, 0)) {
        g_clear_error(&why);
        if (thread)
            thread_table_release(table, thread);
        miss(table, record, STATUS_DEADLINE_EXCEEDED, too_late);
    } else if (!thread) {
        table->on_missed(table->user, record, why);
    } else {
        g_queue_push_tail(&thread->records, record);
        if (thread->state == SEIZED_STOPPED)
            announce_records(table, thread);
    }
}

static void drain_ring(struct thread_table *table)
{
    const void *record;
    size_t size;
    while (table->control && (record = ring_peek(table->control, &size))) {
        struct record *copy = g_memdup2(record, size);
        ring_consume(table->control);
        take_record(table, copy);
    }
}

/* Nothing is interrupted: if the thread has its signal already, that could cut its core dump short. */
static void seize_crashed(struct thread_table *table)
{
    const struct crash *crash;
    for (size_t size; table->crashes && (crash = ring_peek(table->crashes, &size)); ring_consume(table->crashes)) {
        struct seized_thread *thread = thread_table_seize(table, (pid_t)crash->pid, (pid_t)crash->tid, NULL);
        if (!thread)
            miss_crash(table, (pid_t)crash->pid, (pid_t)crash->tid, "it has crashed, and could not be seized");
        else if (!thread->signal)
            thread->has_crashed = true;
    }
}

/* Turns the hardware breakpoints that the thread still stands on into holds, and says whether the signal was theirs. */
static bool take_breakpoint_signal(struct thread_table *table, struct seized_thread *thread)
{
    siginfo_t info;
    struct thread_registers now;
    if (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) < 0 || info.si_code != SI_KERNEL ||
        !thread_read_registers(thread->tid, &now, NULL))
        return false;
    drain_ring(table);
    if (g_queue_is_empty(&thread->signalled_records))
        return false;
    /* Using the report up drops the signal even if snag dies now. */
    waitid(P_PID, thread->tid, &info, WSTOPPED | WNOHANG | __WALL);
    for (struct record *record; (record = g_queue_pop_head(&thread->signalled_records));) {
        /* The timer's, for a hold that is there already. */
        if (!record->site) {
            g_free(record);
        } else if (record->thread.registers[REGISTER_PC] == now.general[REGISTER_PC]) {
            g_queue_push_tail(&thread->records, record);
            thread->holds++;
        } else {
            miss(table, record, STATUS_UNAVAILABLE, "it had SIGURG blocked");
        }
    }
    return true;
}

static void hold_for_catches(struct thread_table *table, struct seized_thread *thread, int signal, pid_t of_pid)
{
    for (size_t i = 0; i < table->catches->len; i++) {
        const struct signal_catch *wanted = &g_array_index(table->catches, struct signal_catch, i);
        struct record *record = wanted->pid == of_pid ? signal_record_of(wanted, thread->tid, signal) : NULL;
        if (!record)
            continue;
        g_queue_push_tail(&thread->records, record);
        thread->holds++;
        thread->signal = signal;
    }
}

static void interrupt_if_doomed(struct thread_table *table, struct seized_thread *thread)
{
    if (g_hash_table_contains(table->doomed, GINT_TO_POINTER(thread->pid)) && !thread->signal && !thread->has_crashed)
        interrupt(thread);
}

/* Without snag the other threads would be dead by now, so they must not run on, let alone exit with success. */
static void doom(struct thread_table *table, pid_t pid)
{
    g_hash_table_insert(table->doomed, GINT_TO_POINTER(pid), g_memdup2(&(uint64_t){UINT64_MAX}, sizeof(uint64_t)));
    seize_all_threads(table, pid, NULL);
    visit_threads(table, table->unstopped, interrupt_if_doomed);
}

/* One crash is one stop, even if a breakpoint on its signal is set too. */
static bool catch_signal(struct thread_table *table, struct seized_thread *thread, int signal)
{
    seize_crashed(table);
    if (watch_count(table, thread->pid))
        hold_for_catches(table, thread, signal, thread->pid);
    if (thread->has_crashed && signal_is_of_crash(signal)) {
        thread->has_crashed = false;
        if (!thread->signal)
            hold_for_catches(table, thread, signal, 0);
        if (thread->signal)
            doom(table, thread->pid);
    }
    return thread->signal;
}

/* Any stop uses up an interruption that was pending. One that is made here takes effect before any system call. */
static void pass_on(struct seized_thread *thread, long signal)
{
    if (thread->state == SEIZED_STOPPING || thread->holds) {
        ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
        thread->state = SEIZED_STOPPING;
    }
    ptrace(PTRACE_CONT, thread->tid, NULL, signal);
}

static void adopt_clone(struct thread_table *table, struct seized_thread *parent)
{
    unsigned long tid;
    struct proc_status status;
    if (ptrace(PTRACE_GETEVENTMSG, parent->tid, NULL, &tid) < 0 || thread_table_find(table, (pid_t)tid))
        return;
    pid_t pid = proc_read_status((pid_t)tid, &status, NULL) ? status.pid : parent->pid;
    poll_thread(table, remember(table, pid, (pid_t)tid, SEIZED_STOPPING));
}

static void take_exec(struct thread_table *table, struct seized_thread *thread)
{
    g_hash_table_remove(table->watches, GINT_TO_POINTER(thread->pid));
    unsigned long former_tid;
    if (ptrace(PTRACE_GETEVENTMSG, thread->tid, NULL, &former_tid) == 0 && (pid_t)former_tid != thread->tid)
        thread = remember(table, thread->pid, thread->tid, SEIZED_STOPPING);
    thread->is_unborn = thread->awaits_exec;
    if (thread->awaits_exec)
        thread->holds++;
    thread->awaits_exec = false;
    take_stop(table, thread);
}

static void take_report(struct thread_table *table, struct seized_thread *thread, int report)
{
    int signal = report & 0xff, event = report >> 8;
    thread->report = report;
    thread->in_group_stop = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
    /* A traced thread is also woken by signals that it ignores. */
    if (!thread->in_group_stop)
        thread_undo_interruption(thread->tid);
    if (event == PTRACE_EVENT_EXEC) {
        take_exec(table, thread);
    } else if (event == PTRACE_EVENT_CLONE) {
        adopt_clone(table, thread);
        pass_on(thread, 0);
    } else if (event == PTRACE_EVENT_STOP || (signal == SIGURG && take_breakpoint_signal(table, thread)) ||
               catch_signal(table, thread, signal)) {
        take_stop(table, thread);
    } else {
        pass_on(thread, signal);
    }
}

/* A traced thread that has ended blocks its process's exec, and its parent's wait, until the tracer has seen it. */
static void reap(struct thread_table *table, struct seized_thread *thread)
{
    struct proc_status status;
    siginfo_t info;
    bool is_own_child =
        thread->tid == thread->pid && proc_read_status(thread->tid, &status, NULL) && status.parent == getpid();
    if (!is_own_child)
        waitid(P_PID, thread->tid, &info, WEXITED | WNOHANG | __WALL);
    forget(table, thread);
}

/* A thread that execs takes its leader's id, and is still seized under that. */
static void follow_renamed(struct thread_table *table, struct seized_thread *thread)
{
    pid_t pid = thread->pid;
    bool was_leader = thread->tid == pid;
    forget(table, thread);
    struct seized_thread *leader = thread_table_find(table, pid);
    siginfo_t info;
    if (!was_leader && !leader && waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) == 0)
        remember(table, pid, pid, SEIZED_STOPPING);
}

static void expire_signalled_records(struct thread_table *table, struct seized_thread *thread)
{
    const struct record *oldest;
    while (thread->state == SEIZED_RUNNING && (oldest = g_queue_peek_head(&thread->signalled_records)) &&
           oldest->time_ns + SIGNAL_PATIENCE_NS < clock_now_ns())
        miss(table, g_queue_pop_head(&thread->signalled_records), STATUS_UNAVAILABLE, "it has SIGURG blocked");
}

/* WNOWAIT leaves a real signal with the thread, so that it is still delivered if snag dies before passing it on. */
static void poll_thread(struct thread_table *table, struct seized_thread *thread)
{
    siginfo_t info = {0};
    if (waitid(P_PID, thread->tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0) {
        follow_renamed(table, thread);
    } else if (info.si_pid && info.si_code != CLD_TRAPPED) {
        reap(table, thread);
    } else if (info.si_pid && (thread->state != SEIZED_STOPPED || info.si_status != thread->report)) {
        take_report(table, thread, info.si_status);
    } else if (thread->state == SEIZED_STOPPED && ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) < 0) {
        /* A killed leader is not reported while other threads live. */
        mark_gone(table, thread);
    } else {
        expire_signalled_records(table, thread);
    }
}

static gboolean is_past(void *pid G_GNUC_UNUSED, void *until_ns, void *user G_GNUC_UNUSED)
{
    return *(uint64_t *)until_ns < clock_now_ns();
}

static void let_go_if_unheld(struct thread_table *table, struct seized_thread *thread)
{
    if (thread->state == SEIZED_STOPPED && !thread->holds)
        let_go(table, thread);
}

void thread_table_poll(struct thread_table *table, bool includes_stopped)
{
    /* A process survives if it got a handler just as it crashed. */
    if (g_hash_table_foreach_remove(table->doomed, is_past, NULL))
        visit_threads(table, table->threads, let_go_if_unheld);
    seize_crashed(table);
    drain_ring(table);
    visit_threads(table, includes_stopped ? table->threads : table->unstopped, poll_thread);
}

bool thread_table_watch(struct thread_table *table, pid_t pid, GError **error)
{
    g_hash_table_insert(table->watches, GINT_TO_POINTER(pid), GUINT_TO_POINTER(watch_count(table, pid) + 1));
    bool is_seized = seize_all_threads(table, pid, error);
    if (!is_seized)
        thread_table_unwatch(table, pid);
    return is_seized;
}

void thread_table_unwatch(struct thread_table *table, pid_t pid)
{
    unsigned count = watch_count(table, pid);
    if (count > 1)
        g_hash_table_insert(table->watches, GINT_TO_POINTER(pid), GUINT_TO_POINTER(count - 1));
    else
        g_hash_table_remove(table->watches, GINT_TO_POINTER(pid));
}

static void drop_holds(struct thread_table *table, struct seized_thread *thread)
{
    miss_all(table, &thread->records, STATUS_CANCELLED, "snag is leaving");
    miss_all(table, &thread->signalled_records, STATUS_CANCELLED, "snag is leaving");
    thread->holds = 0;
    thread->awaits_exec = thread->has_crashed = false;
    if (thread->state == SEIZED_STOPPED)
        let_go(table, thread);
}

static void drop_holds_of_born(struct thread_table *table, struct seized_thread *thread)
{
    if (!thread->is_unborn && !thread->awaits_exec)
        drop_holds(table, thread);
}

void thread_table_release_all(struct thread_table *table, bool spares_unborn)
{
    g_hash_table_remove_all(table->watches);
    visit_threads(table, table->threads, spares_unborn ? drop_holds_of_born : drop_holds);
}

bool thread_table_is_idle(const struct thread_table *table)
{
    if (g_hash_table_size(table->watches) || g_hash_table_size(table->unstopped) < g_hash_table_size(table->threads))
        return false;
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, table->threads);
    for (void *value; g_hash_table_iter_next(&threads, NULL, &value);) {
        const struct seized_thread *thread = value;
        if (thread->state == SEIZED_STOPPING || thread->holds || thread->awaits_exec || thread->has_crashed)
            return false;
    }
    return true;
}

bool thread_table_has_running(const struct thread_table *table)
{
    return g_hash_table_size(table->unstopped) > 0;
}

void thread_table_forget_all(struct thread_table *table)
{
    visit_threads(table, table->threads, forget);
}
