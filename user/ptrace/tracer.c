#include "ptrace/tracer.h"

#include <glib-unix.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

#include "arch/thread_registers.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/urgent_thread.h"
#include "proc/proc.h"
#include "ptrace/sentries.h"
#include "ptrace/thread_table.h"

enum {
    HEARTBEAT_MS = 100,
    LEAVING_PATIENCE_MS = 200,
};

/* What the tracer's thread has to tell the main one. */
struct notice {
    enum {
        NOTICE_HELD,
        NOTICE_MISSED,
        NOTICE_SUSPENDED,
        NOTICE_GONE,
    } kind;
    struct seized_thread *thread;
    struct record *record;
    GError *why;
};

/* Work for the tracer's thread, for which the main one waits. */
struct call {
    bool (*run)(struct tracer *tracer, struct call *call);
    pid_t pid, tid;
    void *data;
    GError **error;
    bool result;
    struct seized_thread *awaited; /* if `run` sets this, the call ends only when that thread stops or ends */
};

struct tracer {
    struct tracer_setup setup;
    struct tracer_observer observer;
    GThread *thread;
    GAsyncQueue *calls, *answers, *notices;
    int wake_fd, notice_fd;
    guint notice_source;
    struct sigaction earlier_action;
    _Atomic bool is_abandoned;
    /* The rest belongs to the tracer's thread. */
    pid_t worker_tid;
    uint64_t swept_ns;
    struct thread_table table;
    struct ring crashes;
    struct sentries *sentries; /* NULL until crashes are caught */
    struct call *waiting;
    GQueue outbox;
    bool leaving;
};

static volatile sig_atomic_t child_signal_fd = -1;

static _Atomic bool has_heard_of_death;

static void on_child_signal(int signal G_GNUC_UNUSED, siginfo_t *info, void *context G_GNUC_UNUSED)
{
    int saved = errno;
    if (info->si_code == CLD_EXITED || info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
        has_heard_of_death = true;
    eventfd_write(child_signal_fd, 1);
    errno = saved;
}

static void notice_free(void *data)
{
    struct notice *notice = data;
    g_clear_pointer(&notice->thread, g_atomic_rc_box_release);
    g_clear_error(&notice->why);
    g_free(notice->record);
    g_free(notice);
}

static void post(struct tracer *tracer, struct notice notice)
{
    if (notice.thread)
        notice.thread = g_atomic_rc_box_acquire(notice.thread);
    g_queue_push_tail(&tracer->outbox, g_memdup2(&notice, sizeof notice));
}

/* All at once, so that the several holds of one stop reach the main thread together. */
static void send_notices(struct tracer *tracer)
{
    if (g_queue_is_empty(&tracer->outbox))
        return;
    g_async_queue_lock(tracer->notices);
    while (!g_queue_is_empty(&tracer->outbox))
        g_async_queue_push_unlocked(tracer->notices, g_queue_pop_head(&tracer->outbox));
    g_async_queue_unlock(tracer->notices);
    eventfd_write(tracer->notice_fd, 1);
}

static void answer(struct tracer *tracer, struct call *call, bool result)
{
    tracer->waiting = NULL;
    call->result = result;
    g_async_queue_push(tracer->answers, call);
}

static void on_held(void *user, struct seized_thread *thread, struct record *record)
{
    post(user, (struct notice){.kind = NOTICE_HELD, .thread = thread, .record = record});
}

static void on_missed(void *user, struct record *record, GError *why)
{
    post(user, (struct notice){.kind = NOTICE_MISSED, .record = record, .why = why});
}

static void on_stopped(void *user, struct seized_thread *thread)
{
    struct tracer *tracer = user;
    if (thread->announces_stop)
        post(tracer, (struct notice){.kind = NOTICE_SUSPENDED, .thread = thread});
    thread->announces_stop = false;
    struct call *call = tracer->waiting;
    if (call && call->awaited == thread) {
        thread->claimed++;
        answer(tracer, call, true);
    }
}

static void on_gone(void *user, struct seized_thread *thread)
{
    struct tracer *tracer = user;
    struct call *call = tracer->waiting;
    post(tracer, (struct notice){.kind = NOTICE_GONE, .thread = thread});
    if (call && call->awaited == thread)
        answer(tracer, call, fail(call->error, STATUS_ABORTED, "thread %d ended before it stopped", thread->tid));
}

static void take_call(struct tracer *tracer)
{
    struct call *call = g_async_queue_try_pop(tracer->calls);
    if (!call)
        return;
    bool result = call->run(tracer, call);
    if (!result || !call->awaited)
        answer(tracer, call, result);
    else
        tracer->waiting = call;
}

static void wait_for_work(struct tracer *tracer)
{
    struct pollfd fds[] = {
        {.fd = tracer->wake_fd, .events = POLLIN},
        {.fd = tracer->table.control ? tracer->table.control->fd : -1, .events = POLLIN},
        {.fd = tracer->table.crashes ? tracer->table.crashes->fd : -1, .events = POLLIN},
    };
    eventfd_t count;
    poll(fds, G_N_ELEMENTS(fds), HEARTBEAT_MS);
    eventfd_read(tracer->wake_fd, &count);
}

static void set_heartbeat(struct tracer *tracer, uint64_t time_ns)
{
    if (tracer->setup.holds)
        __atomic_store_n(&tracer->setup.holds->heartbeat_ns, time_ns, __ATOMIC_RELEASE);
}

/* A stopped thread can only die, so those are looked at when one has, and now and then as signals can merge. */
static void poll_threads(struct tracer *tracer)
{
    uint64_t now_ns = clock_now_ns();
    bool sweeps = atomic_exchange(&has_heard_of_death, false) || now_ns - tracer->swept_ns >= HEARTBEAT_MS * NS_PER_MS;
    if (sweeps)
        tracer->swept_ns = now_ns;
    thread_table_poll(&tracer->table, sweeps);
}

/* A thread that has been interrupted is waited for, so that it is let go from a proper stop. */
static void leave(struct tracer *tracer)
{
    set_heartbeat(tracer, 0);
    uint64_t deadline_ns = clock_now_ns() + LEAVING_PATIENCE_MS * NS_PER_MS;
    for (;; wait_for_work(tracer)) {
        thread_table_poll(&tracer->table, true);
        thread_table_release_all(&tracer->table, false);
        if (thread_table_is_idle(&tracer->table) || clock_now_ns() > deadline_ns)
            break;
    }
    send_notices(tracer);
}

static bool has_only_strays(const struct tracer *tracer)
{
    return !tracer->waiting && thread_table_has_running(&tracer->table) && thread_table_is_idle(&tracer->table);
}

static void *work(void *user)
{
    struct tracer *tracer = user;
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &child, NULL);
    thread_make_urgent();
    if (tracer->sentries)
        sentries_admit_this_thread();
    tracer->worker_tid = gettid();
    while (!tracer->leaving && !has_only_strays(tracer)) {
        wait_for_work(tracer);
        set_heartbeat(tracer, tracer->is_abandoned ? 0 : clock_now_ns());
        poll_threads(tracer);
        take_call(tracer);
        if (tracer->is_abandoned)
            thread_table_release_all(&tracer->table, true);
        send_notices(tracer);
    }
    if (tracer->leaving)
        leave(tracer);
    return NULL;
}

/*
 * PTRACE_DETACH needs a stop, and so an interruption. But the kernel detaches every thread, untouched, when the thread
 * that seized it ends. So the work is done on a thread that is replaced whenever it has only running threads to let go.
 */
static void *run_tracer(void *user)
{
    struct tracer *tracer = user;
    while (!tracer->leaving) {
        g_thread_join(g_thread_new("snag-tracer", work, tracer));
        /* A join returns before the kernel has come to that part of the exit. */
        while (tgkill(getpid(), tracer->worker_tid, 0) == 0)
            g_usleep(20);
        thread_table_forget_all(&tracer->table);
    }
    return NULL;
}

static bool perform(struct tracer *tracer, struct call call)
{
    g_async_queue_push(tracer->calls, &call);
    eventfd_write(tracer->wake_fd, 1);
    g_async_queue_pop(tracer->answers);
    return call.result;
}

static void deliver(struct tracer *tracer, const struct notice *notice)
{
    const struct tracer_observer *observer = &tracer->observer;
    switch (notice->kind) {
    case NOTICE_HELD:
        notice->thread->claimed++;
        tracer->setup.on_held(tracer->setup.user, notice->record);
        break;
    case NOTICE_MISSED:
        tracer->setup.on_missed(tracer->setup.user, notice->record, notice->why);
        if (observer->on_missed)
            observer->on_missed(observer->user, notice->record, notice->why);
        break;
    case NOTICE_SUSPENDED:
        if (observer->on_suspended)
            observer->on_suspended(observer->user, notice->thread->tid);
        break;
    case NOTICE_GONE:
        if (observer->on_gone)
            observer->on_gone(observer->user, notice->thread->tid);
        break;
    }
}

void tracer_dispatch(struct tracer *tracer)
{
    eventfd_t count;
    eventfd_read(tracer->notice_fd, &count);
    /* Only what is there now: threads that hit again as soon as they are released must not starve the main loop. */
    struct notice *notice;
    for (int left = g_async_queue_length(tracer->notices);
         left > 0 && (notice = g_async_queue_try_pop(tracer->notices)); left--) {
        deliver(tracer, notice);
        notice_free(notice);
    }
}

static gboolean on_notices(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *user)
{
    tracer_dispatch(user);
    return G_SOURCE_CONTINUE;
}

struct tracer *tracer_create(const struct tracer_setup *setup, GError **error)
{
    auto_fd wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    auto_fd notice_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0 || notice_fd < 0) {
        error_set_errno(error, "cannot create the tracer");
        return NULL;
    }
    struct tracer *tracer = g_new(struct tracer, 1);
    *tracer = (struct tracer){
        .setup = *setup,
        .calls = g_async_queue_new(),
        .answers = g_async_queue_new(),
        .notices = g_async_queue_new_full(notice_free),
        .wake_fd = g_steal_fd(&wake_fd),
        .notice_fd = g_steal_fd(&notice_fd),
        .table = {.control = setup->control,
                  .holds = setup->holds,
                  .on_held = on_held,
                  .on_missed = on_missed,
                  .on_stopped = on_stopped,
                  .on_gone = on_gone,
                  .user = tracer},
    };
    thread_table_init(&tracer->table);
    child_signal_fd = tracer->wake_fd;
    struct sigaction action = {.sa_sigaction = on_child_signal, .sa_flags = SA_RESTART | SA_SIGINFO};
    sigaction(SIGCHLD, &action, &tracer->earlier_action);
    set_heartbeat(tracer, clock_now_ns());
    tracer->notice_source = g_unix_fd_add(tracer->notice_fd, G_IO_IN, on_notices, tracer);
    tracer->thread = g_thread_new("snag-tracer", run_tracer, tracer);
    return tracer;
}

void tracer_restore_child_signal(const struct tracer *tracer)
{
    sigaction(SIGCHLD, &tracer->earlier_action, NULL);
}

static bool run_leave(struct tracer *tracer, struct call *call G_GNUC_UNUSED)
{
    tracer->leaving = true;
    return true;
}

void tracer_destroy(struct tracer *tracer)
{
    perform(tracer, (struct call){.run = run_leave});
    g_thread_join(tracer->thread);
    g_clear_pointer(&tracer->sentries, sentries_destroy);
    if (tracer->table.crashes)
        ring_deinit(&tracer->crashes);
    tracer_restore_child_signal(tracer);
    g_source_remove(tracer->notice_source);
    thread_table_deinit(&tracer->table);
    g_async_queue_unref(tracer->calls);
    g_async_queue_unref(tracer->answers);
    g_async_queue_unref(tracer->notices);
    close(tracer->wake_fd);
    close(tracer->notice_fd);
    g_free(tracer);
}

void tracer_abandon(struct tracer *tracer)
{
    tracer->is_abandoned = true;
    set_heartbeat(tracer, 0);
    eventfd_write(tracer->wake_fd, 1);
}

void tracer_observe(struct tracer *tracer, const struct tracer_observer *observer)
{
    tracer->observer = observer ? *observer : (struct tracer_observer){0};
}

static bool run_hold_at_exec(struct tracer *tracer, struct call *call)
{
    g_autoptr(GError) why = NULL;
    call->awaited = thread_table_seize(&tracer->table, call->pid, call->pid, &why);
    if (!call->awaited)
        return fail(call->error, why->code == STATUS_NOT_FOUND ? STATUS_ABORTED : STATUS_PERMISSION_DENIED, "%s",
                    why->message);
    call->awaited->awaits_exec = true;
    if (write(*(int *)call->data, "", 1) != 1)
        return fail(call->error, STATUS_ABORTED, "process %d ended before it could start", call->pid);
    return true;
}

bool tracer_hold_at_exec(struct tracer *tracer, pid_t pid, int go_fd, GError **error)
{
    return perform(tracer, (struct call){.run = run_hold_at_exec, .pid = pid, .data = &go_fd, .error = error});
}

static bool run_release(struct tracer *tracer, struct call *call)
{
    struct seized_thread *thread = thread_table_find(&tracer->table, call->tid);
    if (thread && thread->claimed > 0) {
        thread->claimed--;
        thread_table_release(&tracer->table, thread);
    }
    return true;
}

void tracer_release(struct tracer *tracer, pid_t tid)
{
    perform(tracer, (struct call){.run = run_release, .tid = tid});
}

bool tracer_check_stoppable(pid_t tid, bool *may_be_held, GError **error)
{
    struct proc_status tracer;
    bool is_traced = proc_read_tracer_status(tid, &tracer);
    *may_be_held = is_traced && tracer.pid == getpid();
    /* This asks for the same permission as seizing does, and only then finds that there is nothing at the address. */
    char byte;
    bool is_refused = process_vm_readv(tid, &(struct iovec){&byte, 1}, 1, &(struct iovec){NULL, 1}, 1, 0) < 0 &&
                      (errno == EPERM || errno == ESRCH);
    if (!is_refused && (!is_traced || *may_be_held))
        return true;
    thread_explain_refusal(tid, error);
    return false;
}

static bool run_suspend(struct tracer *tracer, struct call *call)
{
    enum suspend_way way = *(enum suspend_way *)call->data;
    struct seized_thread *thread = thread_table_find(&tracer->table, call->tid);
    if (way == SUSPEND_IF_HELD && !(thread && (thread->state == SEIZED_STOPPED || thread->in_group_stop)))
        return fail(call->error, STATUS_FAILED_PRECONDITION, "thread %d is running", call->tid);
    thread = thread_table_hold(&tracer->table, call->pid, call->tid, way != SUSPEND_AT_SIGNAL, call->error);
    if (!thread)
        return false;
    thread->claimed++;
    thread->announces_stop = true;
    if (thread->state == SEIZED_STOPPED)
        on_stopped(tracer, thread);
    return true;
}

bool tracer_suspend(struct tracer *tracer, pid_t pid, pid_t tid, enum suspend_way way, GError **error)
{
    return perform(tracer, (struct call){.run = run_suspend, .pid = pid, .tid = tid, .data = &way, .error = error});
}

static bool run_is_stopped(struct tracer *tracer, struct call *call)
{
    const struct seized_thread *thread = thread_table_find(&tracer->table, call->tid);
    return thread && thread->state == SEIZED_STOPPED;
}

bool tracer_is_stopped(struct tracer *tracer, pid_t tid)
{
    return perform(tracer, (struct call){.run = run_is_stopped, .tid = tid});
}

static bool run_read_registers(struct tracer *tracer G_GNUC_UNUSED, struct call *call)
{
    return thread_read_registers(call->tid, call->data, call->error);
}

bool tracer_read_registers(struct tracer *tracer, pid_t tid, struct thread_registers *registers, GError **error)
{
    return perform(tracer, (struct call){.run = run_read_registers, .tid = tid, .data = registers, .error = error});
}

static bool run_write_registers(struct tracer *tracer G_GNUC_UNUSED, struct call *call)
{
    return thread_write_registers(call->tid, call->data, call->error);
}

bool tracer_write_registers(struct tracer *tracer, pid_t tid, const struct thread_registers *registers, GError **error)
{
    return perform(tracer,
                   (struct call){.run = run_write_registers, .tid = tid, .data = (void *)registers, .error = error});
}

bool tracer_write_memory(pid_t tid, uint64_t address, const void *bytes, size_t size, GError **error)
{
    struct iovec local = {(void *)bytes, size}, remote = {(void *)address, size};
    if (process_vm_writev(tid, &local, 1, &remote, 1, 0) != (ssize_t)size)
        return fail(error, STATUS_OUT_OF_RANGE, "cannot write %zu bytes at 0x%" PRIx64 ": the memory is not writable",
                    size, address);
    return true;
}

static bool run_watch(struct tracer *tracer, struct call *call)
{
    return thread_table_watch(&tracer->table, call->pid, call->error);
}

bool tracer_watch(struct tracer *tracer, pid_t pid, GError **error)
{
    return perform(tracer, (struct call){.run = run_watch, .pid = pid, .error = error});
}

static bool run_catch(struct tracer *tracer, struct call *call)
{
    bool is_watched = thread_table_watch(&tracer->table, call->pid, call->error);
    if (is_watched)
        g_array_append_vals(tracer->table.catches, call->data, 1);
    return is_watched;
}

bool tracer_catch_signal(struct tracer *tracer, struct signal_catch wanted, GError **error)
{
    return perform(tracer, (struct call){.run = run_catch, .pid = wanted.pid, .data = &wanted, .error = error});
}

struct crash_request {
    int ring_fd;
    size_t ring_size;
    uint32_t site;
};

static bool run_catch_crashes(struct tracer *tracer, struct call *call)
{
    const struct crash_request *request = call->data;
    if (!tracer->table.crashes &&
        !ring_init(&tracer->crashes, request->ring_fd, request->ring_size, sizeof(struct crash), call->error))
        return false;
    tracer->table.crashes = &tracer->crashes;
    if (!tracer->sentries && !(tracer->sentries = sentries_create(request->ring_fd, call->error)))
        return false;
    g_array_append_vals(tracer->table.catches, &(struct signal_catch){.site = request->site}, 1);
    return true;
}

bool tracer_catch_crashes(struct tracer *tracer, int ring_fd, size_t ring_size, uint32_t site, GError **error)
{
    struct crash_request request = {ring_fd, ring_size, site};
    return perform(tracer, (struct call){.run = run_catch_crashes, .data = &request, .error = error});
}

static bool run_uncatch(struct tracer *tracer, struct call *call)
{
    const uint32_t *range = call->data;
    GArray *catches = tracer->table.catches;
    for (size_t i = catches->len; i-- > 0;) {
        struct signal_catch one = g_array_index(catches, struct signal_catch, i);
        if ((call->pid && one.pid != call->pid) || one.site - range[0] >= range[1])
            continue;
        g_array_remove_index(catches, i);
        thread_table_unwatch(&tracer->table, one.pid);
    }
    return true;
}

void tracer_uncatch_signals(struct tracer *tracer, pid_t pid, uint32_t first_site, uint32_t count)
{
    perform(tracer, (struct call){.run = run_uncatch, .pid = pid, .data = (uint32_t[]){first_site, count}});
}

static bool run_unwatch(struct tracer *tracer, struct call *call)
{
    thread_table_unwatch(&tracer->table, call->pid);
    return true;
}

void tracer_unwatch(struct tracer *tracer, pid_t pid)
{
    perform(tracer, (struct call){.run = run_unwatch, .pid = pid});
}
