#include "debug/threads.h"

#include "base/log.h"
#include "debug/suspender.h"

struct threads {
    struct threads_observer observer;
    struct registry *registry;
    struct debug_tools tools;
    struct suspender *suspender;
    GHashTable *by_id; /* invocation id -> struct debugged_thread */
    GArray *news;      /* the ids of those that have something to settle */
};

struct debugged_thread *threads_find(const struct threads *threads, const struct invocation *invocation)
{
    return invocation ? g_hash_table_lookup(threads->by_id, &invocation->id) : NULL;
}

static struct debugged_thread *adopt(struct threads *threads, struct invocation *invocation)
{
    struct debugged_thread *thread = threads_find(threads, invocation);
    if (thread)
        return thread;
    thread = g_new0(struct debugged_thread, 1);
    thread->threads = threads;
    thread->invocation = invocation;
    thread->hit_breakpoints = g_array_new(false, false, sizeof(uint64_t));
    suspensions_init(&thread->suspensions, invocation);
    g_hash_table_insert(threads->by_id, &invocation->id, thread);
    return thread;
}

static void forget_news(struct debugged_thread *thread)
{
    thread->has_news = thread->was_chased = false;
    g_clear_pointer(&thread->hit, g_free);
    g_array_set_size(thread->hit_breakpoints, 0);
}

static void note_news(struct debugged_thread *thread)
{
    if (!thread->has_news)
        g_array_append_val(thread->threads->news, thread->invocation->id);
    thread->has_news = true;
    thread->threads->observer.on_news(thread->threads->observer.user);
}

/* The only place where a thread's state changes. An input that shows the thread anew must be followed by its stop. */
static void feed(struct debugged_thread *thread, enum thread_input input)
{
    struct thread_transition next = thread_state_next(thread->state, input);
    thread->state = next.state;
    if (next.effects & EFFECT_END_PURSUIT)
        suspender_cancel(thread->threads->suspender, thread->invocation->tid);
    if (next.effects & EFFECT_FORGET_STOP)
        g_clear_pointer(&thread->stop, thread_stop_destroy);
    if (next.effects & EFFECT_RELEASE_HOLD)
        tracer_release(thread->threads->tools.tracer, thread->invocation->tid);
}

static void release(struct debugged_thread *thread)
{
    forget_news(thread);
    feed(thread, INPUT_RELEASED);
}

static bool take_hold(struct debugged_thread *thread, GError **error)
{
    if (thread->state == THREAD_RUNNING && suspender_pursue(thread->threads->suspender, thread->invocation, error))
        feed(thread, INPUT_PURSUIT_BEGUN);
    return thread->state != THREAD_RUNNING;
}

/* Ends the step, and tells of that if it was a session's. */
static void complete_step(struct debugged_thread *thread, uint64_t breakpoint_id)
{
    if (thread->step_owner)
        thread->threads->observer.on_step_ended(thread->threads->observer.user, thread, breakpoint_id);
    thread->step_owner = NULL;
    g_clear_error(&thread->step_failure);
    g_clear_pointer(&thread->step, step_destroy);
}

/* The probes go at once, but StepCompleted waits until the thread has stopped or been let go. */
static void give_up_step(struct debugged_thread *thread, enum status status, const char *why)
{
    g_clear_pointer(&thread->step, step_destroy);
    if (thread->step_owner && !thread->step_failure)
        error_set(&thread->step_failure, status, "%s", why);
}

static void finish_waiters(struct debugged_thread *thread, enum suspend_outcome outcome)
{
    for (void *waiter; (waiter = suspensions_complete_one(&thread->suspensions));)
        thread->threads->observer.on_suspended(waiter, outcome);
}

static void drop(struct debugged_thread *thread)
{
    release(thread);
    give_up_step(thread, STATUS_ABORTED, "the thread has ended, or is no longer a target");
    complete_step(thread, 0);
    g_hash_table_remove(thread->threads->by_id, &thread->invocation->id);
    finish_waiters(thread, SUSPEND_ENDED);
    suspensions_deinit(&thread->suspensions);
    g_array_unref(thread->hit_breakpoints);
    g_free(thread);
}

void threads_note_hit(struct threads *threads, const struct probe_stop *stop, uint64_t breakpoint_id)
{
    struct debugged_thread *thread = adopt(threads, stop->invocation);
    feed(thread, INPUT_HIT);
    if (!thread->hit)
        thread->hit = g_memdup2(stop->record, sizeof *stop->record + stop->record->fetched_size);
    if (breakpoint_id)
        g_array_append_val(thread->hit_breakpoints, breakpoint_id);
    note_news(thread);
}

static void on_step_stop(void *user, const struct probe_stop *stop)
{
    threads_note_hit(user, stop, 0);
}

static bool begin_step(struct debugged_thread *thread, struct step_request request, GError **error)
{
    request.on_stop = on_step_stop;
    request.user = thread->threads;
    thread->step = step_create(thread->stop, &request, error);
    return thread->step != NULL;
}

static bool stands_before_seen(const struct debugged_thread *thread)
{
    const struct thread_stop *stop = thread->stop;
    return stop && !stop->is_ahead && !stop->actual.in_system_call && thread_stop_pc(stop) == thread->seen_pc;
}

/* A thread that was stepped or put back onto a breakpoint is taken past it by a step of its own, and not told of. */
static bool begin_passing(struct debugged_thread *thread)
{
    struct instruction instruction;
    if (!stands_before_seen(thread) || !probes_have_breakpoints(thread->threads->tools.probes) ||
        !code_instruction_at(thread->invocation->context, thread->seen_pc, &instruction) || instruction.refusal ||
        !begin_step(thread, (struct step_request){.kind = STEP_PASS}, NULL))
        return false;
    return step_judge(thread->step, thread->stop, NULL) == STEP_RUN;
}

static void let_run(struct debugged_thread *thread)
{
    give_up_step(thread, STATUS_CANCELLED, "the thread was resumed");
    if (thread->step_owner) {
        release(thread);
        complete_step(thread, 0);
    }
    if (begin_passing(thread))
        release(thread);
    else
        drop(thread);
}

/* Makes the thread run or stop, as its step and its suspensions say. This can free it. */
static void follow_suspensions(struct debugged_thread *thread)
{
    if (thread->invocation->suspension_depth == 0)
        let_run(thread);
    else if (!thread->step && !take_hold(thread, NULL))
        drop(thread);
}

void threads_run_step(struct debugged_thread *thread)
{
    enum step_verdict verdict = step_judge(thread->step, thread->stop, &thread->step_failure);
    if (verdict == STEP_RUN) {
        release(thread);
        return;
    }
    thread->seen_pc = thread->stop->is_ahead ? 0 : thread_stop_pc(thread->stop);
    complete_step(thread, 0);
    follow_suspensions(thread);
}

/* Returns whether a breakpoint stops the thread. */
static bool take_hits(struct debugged_thread *thread)
{
    const struct threads_observer *observer = &thread->threads->observer;
    struct stopping_breakpoint first = observer->take_hits(observer->user, thread);
    if (!first.id)
        return false;
    thread->is_at_usdt = first.is_usdt;
    bool ends_step = thread->step && thread->step_owner;
    complete_step(thread, ends_step ? first.id : 0);
    if (!ends_step) {
        suspensions_add(&thread->suspensions, first.owner, NULL);
        observer->on_hit(observer->user, thread, first.id);
    }
    return true;
}

/* A parked thread stays in the kernel, where it meets neither a breakpoint nor the end of a step. */
static void settle_parking(struct debugged_thread *thread)
{
    const struct thread_registers *registers =
        suspender_parked_registers(thread->threads->suspender, thread->invocation->tid);
    forget_news(thread);
    feed(thread, registers ? INPUT_PARKED : INPUT_ESCAPED);
    if (!registers)
        return;
    thread->stop = thread_stop_create_parked(&thread->threads->tools, thread->invocation, registers);
    thread->seen_pc = 0;
    complete_step(thread, 0);
    finish_waiters(thread, SUSPEND_STOPPED);
}

static void settle_thread(struct debugged_thread *thread)
{
    thread->is_at_usdt = false;
    if (!thread_state_has_hold(thread->state)) {
        settle_parking(thread);
        return;
    }
    struct thread_stop *stop = thread_stop_create(&thread->threads->tools, thread->invocation, thread->hit, NULL);
    if (!stop) {
        drop(thread);
        return;
    }
    feed(thread, INPUT_LOOKED_AT);
    thread->stop = stop;
    if (thread->was_chased && thread->stop->is_ahead && !thread->hit_breakpoints->len)
        thread_stop_advance(thread->stop);
    bool is_passing = thread->stop->is_ahead && thread_stop_pc(thread->stop) == thread->seen_pc;
    if (thread->hit || thread_stop_pc(thread->stop) != thread->seen_pc)
        thread->seen_pc = 0;
    bool has_hit = !is_passing && take_hits(thread);
    forget_news(thread);
    if (!has_hit && thread->step) {
        threads_run_step(thread);
        return;
    }
    complete_step(thread, 0);
    finish_waiters(thread, SUSPEND_STOPPED);
    follow_suspensions(thread);
}

/* The visit may free its own thread, but no other. */
static GList *all_threads(struct threads *threads)
{
    return g_hash_table_get_values(threads->by_id);
}

void threads_settle(struct threads *threads)
{
    g_autoptr(GArray) ids = threads->news;
    threads->news = g_array_new(false, false, sizeof(uint64_t));
    for (guint i = 0; i < ids->len; i++) {
        struct debugged_thread *thread = g_hash_table_lookup(threads->by_id, &g_array_index(ids, uint64_t, i));
        if (thread && thread->has_news)
            settle_thread(thread);
    }
}

bool threads_suspend(struct threads *threads, struct invocation *invocation, const struct session *session,
                     void *waiter, GError **error)
{
    struct debugged_thread *thread = adopt(threads, invocation);
    if (!take_hold(thread, error)) {
        drop(thread);
        return false;
    }
    give_up_step(thread, STATUS_CANCELLED, "the thread was suspended before the step ended");
    suspensions_add(&thread->suspensions, session, waiter);
    if (thread->stop)
        finish_waiters(thread, SUSPEND_STOPPED);
    return true;
}

static void undo_one(struct debugged_thread *thread, const struct session *session)
{
    void *waiter = suspensions_resume(&thread->suspensions, session);
    if (waiter)
        thread->threads->observer.on_suspended(waiter, SUSPEND_CANCELLED);
}

void threads_resume(struct debugged_thread *thread, const struct session *session, bool fully)
{
    do
        undo_one(thread, session);
    while (fully && thread->invocation->suspension_depth > 0);
    /* A hit that has only been noted is still to be told of. */
    if (!thread->hit)
        follow_suspensions(thread);
}

bool threads_begin_step(struct debugged_thread *thread, struct step_request request, const struct session *session,
                        uint64_t step_id, GError **error)
{
    if (!begin_step(thread, request, error))
        return false;
    if (!thread->stop->is_ahead && !thread->stop->actual.in_system_call)
        thread->seen_pc = thread_stop_pc(thread->stop);
    thread->step_owner = session;
    thread->step_id = step_id;
    return true;
}

void threads_forget_invocation(struct threads *threads, const struct invocation *invocation)
{
    struct debugged_thread *thread = threads_find(threads, invocation);
    if (thread)
        drop(thread);
}

void threads_forget_session(struct threads *threads, const struct session *session)
{
    g_autoptr(GList) all = all_threads(threads);
    for (GList *link = all; link; link = link->next) {
        struct debugged_thread *thread = link->data;
        bool was_involved = thread->step_owner == session || suspensions_include(&thread->suspensions, session);
        if (thread->step_owner == session)
            give_up_step(thread, STATUS_CANCELLED, "the session that began the step has left");
        while (suspensions_include(&thread->suspensions, session))
            undo_one(thread, session);
        if (was_involved && !thread->hit)
            follow_suspensions(thread);
    }
}

static struct debugged_thread *find_by_tid(struct threads *threads, pid_t tid)
{
    return threads_find(threads, registry_find_thread(threads->registry, tid));
}

static void on_suspended(void *user, pid_t tid)
{
    struct debugged_thread *thread = find_by_tid(user, tid);
    if (!thread || !suspender_take_over(thread->threads->suspender, tid))
        return;
    feed(thread, INPUT_PURSUIT_WON);
    note_news(thread);
}

static void on_caught(void *user, const struct probe_stop *stop)
{
    struct debugged_thread *thread = adopt(user, stop->invocation);
    thread->was_chased |= thread->state == THREAD_PURSUED;
    threads_note_hit(user, stop, 0);
}

static void on_parking_changed(void *user, pid_t tid)
{
    note_news(find_by_tid(user, tid));
}

static void on_given_up(void *user, pid_t tid, const GError *why)
{
    if (why->code != STATUS_NOT_FOUND)
        log_warning("%s", why->message);
    drop(find_by_tid(user, tid));
}

static void on_gone(void *user, pid_t tid)
{
    struct debugged_thread *thread = find_by_tid(user, tid);
    if (!thread)
        return;
    feed(thread, INPUT_GONE);
    drop(thread);
}

/* The thread may have run past the end of its step, so it is stopped wherever it is. */
static void on_missed(void *user, const struct record *record, const GError *why)
{
    struct debugged_thread *thread = find_by_tid(user, (pid_t)record->thread.tid);
    /* The thread cannot be stopped, and the suspend's probes would go on holding it up at each pass. */
    if (thread && thread_state_is_pursued(thread->state) && why->code != STATUS_DEADLINE_EXCEEDED) {
        drop(thread);
        return;
    }
    if (!thread || !thread->step || thread_state_has_hold(thread->state))
        return;
    thread->seen_pc = 0;
    give_up_step(thread, why->code, why->message);
    follow_suspensions(thread);
}

struct threads *threads_create(struct engine *engine, const struct threads_observer *observer)
{
    struct threads *threads = g_new(struct threads, 1);
    *threads = (struct threads){
        .observer = *observer,
        .registry = engine_registry(engine),
        .tools = {engine_probes(engine), engine_installations(engine), engine_stacks(engine), engine_tracer(engine)},
        .suspender =
            suspender_create(engine, &(struct suspender_observer){on_caught, on_parking_changed, on_given_up, threads}),
        .by_id = g_hash_table_new(g_int64_hash, g_int64_equal),
        .news = g_array_new(false, false, sizeof(uint64_t)),
    };
    tracer_observe(threads->tools.tracer, &(struct tracer_observer){on_suspended, on_gone, on_missed, threads});
    return threads;
}

void threads_destroy(struct threads *threads)
{
    tracer_observe(threads->tools.tracer, NULL);
    g_list_free_full(all_threads(threads), (GDestroyNotify)drop);
    suspender_destroy(threads->suspender);
    g_array_unref(threads->news);
    g_hash_table_unref(threads->by_id);
    g_free(threads);
}
