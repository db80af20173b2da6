#include "service/threads.h"

#include <inttypes.h>

#include "base/log.h"
#include "capture/wire_value.h"
#include "engine/suspender.h"
#include "service/breakpoints.h"
#include "service/describe.h"
#include "service/frames.h"
#include "service/suspends.h"

static struct tracer *tracer_of(const struct debugged_thread *thread)
{
    return engine_tracer(thread->service->engine);
}

struct invocation *threads_find_invocation(struct service *service, uint64_t id, GError **error)
{
    struct invocation *invocation = registry_find_invocation(service->registry, id);
    if (!invocation)
        error_set(error, STATUS_NOT_FOUND, "there is no thread with the id %" PRIu64 "; it may have ended", id);
    return invocation;
}

struct debugged_thread *threads_find(struct service *service, const struct invocation *invocation)
{
    return invocation ? g_hash_table_lookup(service->threads, &invocation->id) : NULL;
}

struct debugged_thread *threads_find_stopped(struct service *service, uint64_t invocation_id, GError **error)
{
    struct invocation *invocation = threads_find_invocation(service, invocation_id, error);
    struct debugged_thread *thread = threads_find(service, invocation);
    if (thread && thread->stop)
        return thread;
    if (invocation)
        error_set(error, STATUS_FAILED_PRECONDITION, "thread %d is running; suspend it first", invocation->tid);
    return NULL;
}

static struct debugged_thread *adopt(struct service *service, struct invocation *invocation)
{
    struct debugged_thread *thread = threads_find(service, invocation);
    if (thread)
        return thread;
    thread = g_new0(struct debugged_thread, 1);
    thread->service = service;
    thread->invocation = invocation;
    thread->hit_breakpoints = g_array_new(false, false, sizeof(uint64_t));
    suspensions_init(&thread->suspensions, invocation);
    g_hash_table_insert(service->threads, &invocation->id, thread);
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
        g_array_append_val(thread->service->news, thread->invocation->id);
    thread->has_news = true;
    service_settle_soon(thread->service);
}

static void end_pursuit(struct debugged_thread *thread)
{
    if (thread->is_pursued)
        suspender_cancel(thread->service->suspender, thread->invocation->tid);
    thread->is_pursued = false;
}

static void release(struct debugged_thread *thread)
{
    end_pursuit(thread);
    forget_news(thread);
    g_clear_pointer(&thread->stop, thread_stop_destroy);
    if (thread->has_hold)
        tracer_release(tracer_of(thread), thread->invocation->tid);
    thread->has_hold = false;
}

static bool take_hold(struct debugged_thread *thread, GError **error)
{
    if (!thread->has_hold && !thread->is_pursued)
        thread->is_pursued = suspender_pursue(thread->service->suspender, thread->invocation, error);
    return thread->has_hold || thread->is_pursued;
}

/* Ends the step, and tells of that if it was a session's. */
static void complete_step(struct debugged_thread *thread, uint64_t breakpoint_id)
{
    if (thread->step_owner) {
        auto_arena arena = {0};
        struct rpc_invocation invocation = frames_describe_thread(thread, &arena);
        struct rpc_step_completed event = {
            .step_id = thread->step_id,
            .invocation = &invocation,
            .breakpoint_id = breakpoint_id,
            .status = describe_status(thread->step_failure, &arena),
        };
        if (thread->stop)
            event.arguments = frames_arguments(thread, &arena, &event.arguments_count);
        bool has_arrived = thread->step && !thread->step_failure && !breakpoint_id;
        const struct value *result = has_arrived ? step_result(thread->step, thread->stop, &arena) : NULL;
        event.result = result ? values_to_wire(result, 1, &arena) : NULL;
        service_broadcast(thread->service, RPC_EVENT_STEP_COMPLETED, &event);
    }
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
        suspends_finish_one(waiter, outcome);
}

static void drop(struct debugged_thread *thread)
{
    release(thread);
    give_up_step(thread, STATUS_ABORTED, "the thread has ended, or is no longer a target");
    complete_step(thread, 0);
    g_hash_table_remove(thread->service->threads, &thread->invocation->id);
    finish_waiters(thread, SUSPEND_ENDED);
    suspensions_deinit(&thread->suspensions);
    g_array_unref(thread->hit_breakpoints);
    g_free(thread);
}

void threads_note_hit(struct service *service, const struct engine_stop *stop, uint64_t breakpoint_id)
{
    struct debugged_thread *thread = adopt(service, stop->invocation);
    if (thread->has_hold)
        tracer_release(tracer_of(thread), thread->invocation->tid);
    thread->has_hold = true;
    end_pursuit(thread);
    if (!thread->hit)
        thread->hit = g_memdup2(stop->record, sizeof *stop->record + stop->record->fetched_size);
    if (breakpoint_id)
        g_array_append_val(thread->hit_breakpoints, breakpoint_id);
    note_news(thread);
}

static void on_step_stop(void *user, const struct engine_stop *stop)
{
    threads_note_hit(user, stop, 0);
}

static bool begin_step(struct debugged_thread *thread, struct step_request request, GError **error)
{
    request.on_stop = on_step_stop;
    request.user = thread->service;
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
    if (!stands_before_seen(thread) || thread->service->breakpoints->len == 0 ||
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

static void judge_step(struct debugged_thread *thread)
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

static void announce_hit(struct debugged_thread *thread, const struct service_breakpoint *hit)
{
    suspensions_add(&thread->suspensions, hit->owner, NULL);
    auto_arena arena = {0};
    struct rpc_invocation invocation = frames_describe_thread(thread, &arena);
    struct rpc_breakpoint_hit event = {.breakpoint_id = hit->breakpoint->id, .invocation = &invocation};
    event.arguments = frames_arguments(thread, &arena, &event.arguments_count);
    service_broadcast(thread->service, RPC_EVENT_BREAKPOINT_HIT, &event);
}

/* Every breakpoint at the place counts the hit, and the oldest that stops is the one told of. */
static bool take_hits(struct debugged_thread *thread)
{
    struct service *service = thread->service;
    g_autoptr(GPtrArray) stopping = g_ptr_array_new();
    struct service_breakpoint *first = NULL;
    for (guint i = 0; i < thread->hit_breakpoints->len; i++) {
        struct service_breakpoint *hit = breakpoints_find(service, g_array_index(thread->hit_breakpoints, uint64_t, i));
        if (!hit || !breakpoint_take_hit(hit->breakpoint))
            continue;
        g_ptr_array_add(stopping, hit);
        if (!first || hit->breakpoint->id < first->breakpoint->id)
            first = hit;
    }
    if (!first)
        return false;
    thread->is_at_usdt = g_str_has_prefix(first->breakpoint->text, "usdt:");
    bool ends_step = thread->step && thread->step_owner;
    complete_step(thread, ends_step ? first->breakpoint->id : 0);
    if (!ends_step)
        announce_hit(thread, first);
    for (guint i = 0; i < stopping->len; i++) {
        struct service_breakpoint *hit = stopping->pdata[i];
        if (hit->breakpoint->one_shot)
            breakpoints_remove(service, hit);
    }
    return true;
}

/* A parked thread stays in the kernel, where it meets neither a breakpoint nor the end of a step. */
static void settle_parking(struct debugged_thread *thread)
{
    const struct thread_registers *registers =
        suspender_parked_registers(thread->service->suspender, thread->invocation->tid);
    forget_news(thread);
    if (!registers)
        return;
    thread->stop = thread_stop_create_parked(thread->service->engine, thread->invocation, registers);
    thread->seen_pc = 0;
    complete_step(thread, 0);
    finish_waiters(thread, SUSPEND_STOPPED);
}

static void settle_thread(struct debugged_thread *thread)
{
    g_clear_pointer(&thread->stop, thread_stop_destroy);
    thread->is_at_usdt = false;
    if (!thread->has_hold) {
        settle_parking(thread);
        return;
    }
    thread->stop = thread_stop_create(thread->service->engine, thread->invocation, thread->hit, NULL);
    if (!thread->stop) {
        drop(thread);
        return;
    }
    if (thread->was_chased && thread->stop->is_ahead && !thread->hit_breakpoints->len)
        thread_stop_advance(thread->stop);
    bool is_passing = thread->stop->is_ahead && thread_stop_pc(thread->stop) == thread->seen_pc;
    if (thread->hit || thread_stop_pc(thread->stop) != thread->seen_pc)
        thread->seen_pc = 0;
    bool has_hit = !is_passing && take_hits(thread);
    forget_news(thread);
    if (!has_hit && thread->step) {
        judge_step(thread);
        return;
    }
    complete_step(thread, 0);
    finish_waiters(thread, SUSPEND_STOPPED);
    follow_suspensions(thread);
}

/* The visit may free its own thread, but no other. */
static GList *all_threads(struct service *service)
{
    return g_hash_table_get_values(service->threads);
}

void threads_settle(struct service *service)
{
    g_autoptr(GArray) ids = service->news;
    service->news = g_array_new(false, false, sizeof(uint64_t));
    for (guint i = 0; i < ids->len; i++) {
        struct debugged_thread *thread = g_hash_table_lookup(service->threads, &g_array_index(ids, uint64_t, i));
        if (thread && thread->has_news)
            settle_thread(thread);
    }
}

bool threads_suspend(struct service *service, struct invocation *invocation, const struct session *session,
                     void *waiter, GError **error)
{
    struct debugged_thread *thread = adopt(service, invocation);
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
        suspends_finish_one(waiter, SUSPEND_CANCELLED);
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

static bool plan_step(struct debugged_thread *thread, const struct rpc_step_invocation *request,
                      struct step_request *step, GError **error)
{
    static const enum step_kind kinds[] = {
        [RPC_STEP_MODE_INSTRUCTION] = STEP_INSTRUCTION,
        [RPC_STEP_MODE_INTO] = STEP_INTO,
        [RPC_STEP_MODE_OVER] = STEP_OVER,
        [RPC_STEP_MODE_OUT] = STEP_OUT,
        [RPC_STEP_MODE_TO_ADDRESS] = STEP_TO_ADDRESS,
        [RPC_STEP_MODE_TO_LINE] = STEP_TO_LINE,
    };
    if (request->mode >= G_N_ELEMENTS(kinds))
        return fail(error, STATUS_INVALID_ARGUMENT, "there is no step mode %u", request->mode);
    *step = (struct step_request){
        .kind = request->mode == RPC_STEP_MODE_TO_LINE && request->line == 0 ? STEP_PAST_LINE : kinds[request->mode],
        .address = request->address,
        .file = request->file && *request->file ? request->file : NULL,
        .line = request->line,
    };
    return step->kind != STEP_OUT ||
           frames_locate(thread->stop, request->frame_index, &step->frame, &step->inline_depth, error);
}

bool handle_step_invocation(struct call *call, GError **error)
{
    const struct rpc_step_invocation *request = call->request.step_invocation;
    struct debugged_thread *thread = threads_find_stopped(call->service, request->invocation_id, error);
    struct step_request step;
    if (!thread || !plan_step(thread, request, &step, error))
        return false;
    if (call->service->is_waiting)
        return fail(error, STATUS_FAILED_PRECONDITION, "the command has not started; continue to a breakpoint first");
    if (!begin_step(thread, step, error))
        return false;
    if (!thread->stop->is_ahead && !thread->stop->actual.in_system_call)
        thread->seen_pc = thread_stop_pc(thread->stop);
    thread->step_owner = call->session;
    thread->step_id = request->step_id;
    call->is_deferred = true;
    service_respond(call->session, call->request_id, call->reply, NULL);
    judge_step(thread);
    return true;
}

void threads_forget_invocation(struct service *service, const struct invocation *invocation)
{
    struct debugged_thread *thread = threads_find(service, invocation);
    if (thread)
        drop(thread);
}

void threads_forget_session(struct service *service, const struct session *session)
{
    g_autoptr(GList) threads = all_threads(service);
    for (GList *link = threads; link; link = link->next) {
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

static struct debugged_thread *find_by_tid(struct service *service, pid_t tid)
{
    return threads_find(service, registry_find_thread(service->registry, tid));
}

static void on_suspended(void *user, pid_t tid)
{
    struct debugged_thread *thread = find_by_tid(user, tid);
    if (!thread || !suspender_take_over(thread->service->suspender, tid))
        return;
    thread->is_pursued = false;
    thread->has_hold = true;
    note_news(thread);
}

static void on_caught(void *user, const struct engine_stop *stop)
{
    struct debugged_thread *thread = adopt(user, stop->invocation);
    thread->was_chased |= thread->is_pursued && !thread->stop;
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
    thread->has_hold = false;
    drop(thread);
}

/* The thread may have run past the end of its step, so it is stopped wherever it is. */
static void on_missed(void *user, const struct record *record, const GError *why)
{
    struct debugged_thread *thread = find_by_tid(user, (pid_t)record->thread.tid);
    /* A suspend would go on holding it up at each pass. */
    if (thread && thread->is_pursued && why->code != STATUS_DEADLINE_EXCEEDED) {
        drop(thread);
        return;
    }
    if (!thread || !thread->step || thread->has_hold)
        return;
    thread->seen_pc = 0;
    give_up_step(thread, why->code, why->message);
    follow_suspensions(thread);
}

void threads_init(struct service *service)
{
    service->threads = g_hash_table_new(g_int64_hash, g_int64_equal);
    service->news = g_array_new(false, false, sizeof(uint64_t));
    service->suspender = suspender_create(
        service->engine, &(struct suspender_observer){on_caught, on_parking_changed, on_given_up, service});
    tracer_observe(engine_tracer(service->engine),
                   &(struct tracer_observer){on_suspended, on_gone, on_missed, service});
}

void threads_deinit(struct service *service)
{
    tracer_observe(engine_tracer(service->engine), NULL);
    g_list_free_full(all_threads(service), (GDestroyNotify)drop);
    suspender_destroy(service->suspender);
    g_array_unref(service->news);
    g_hash_table_unref(service->threads);
}
