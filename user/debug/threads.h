/*
 * The threads that are suspended, stepping or just hit. Callbacks from below only note what has happened;
 * threads_settle() acts on it, so that all the probes of one stop are judged together.
 */
#pragma once

#include "debug/step.h"
#include "debug/thread_state.h"
#include "engine/engine.h"
#include "registry/suspension.h"

/* It lasts until it runs with nothing left to wait for, or ends: do not keep it across a call that can resume it. */
struct debugged_thread {
    struct threads *threads;
    struct invocation *invocation; /* the registry's */
    struct suspensions suspensions;
    enum thread_state state;
    struct thread_stop *stop; /* its own, exactly while thread_state_is_shown() */
    bool is_at_usdt;
    uint64_t seen_pc; /* it stands before this instruction, whose breakpoints must let it pass; or 0 */

    struct step *step;
    const struct session *step_owner; /* NULL if the step's end is to be told to nobody */
    uint64_t step_id;
    GError *step_failure; /* why the step was given up, to be told once the thread has stopped */

    /* Noted, and not settled yet. */
    bool has_news;
    bool was_chased; /* it was caught while it ran, so the uprobe's place means nothing to the user */
    struct record *hit;
    GArray *hit_breakpoints; /* uint64_t ids */
};

enum suspend_outcome {
    SUSPEND_STOPPED,
    SUSPEND_ENDED,
    SUSPEND_CANCELLED,
};

/* The breakpoint that a stop is reported as. */
struct stopping_breakpoint {
    uint64_t id; /* 0 if none stops the thread */
    const struct session *owner;
    bool is_usdt;
};

/* None of these may resume a thread. */
struct threads_observer {
    /* threads_settle() is due, once the present call from the engine has returned. */
    void (*on_news)(void *user);
    /* Counts a hit of each of the thread's `hit_breakpoints`, some of which may have been removed. */
    struct stopping_breakpoint (*take_hits)(void *user, struct debugged_thread *thread);
    void (*on_hit)(void *user, struct debugged_thread *thread, uint64_t breakpoint_id);
    /* A session's step has ended: by itself, at that breakpoint, or with the thread's `step_failure`. */
    void (*on_step_ended)(void *user, struct debugged_thread *thread, uint64_t breakpoint_id);
    /* The waiter that came with a suspension waits no more. */
    void (*on_suspended)(void *waiter, enum suspend_outcome outcome);
    void *user;
};

/* Borrows the engine, and becomes its tracer's observer. */
struct threads *threads_create(struct engine *engine, const struct threads_observer *observer);

/* Lets every thread go. */
void threads_destroy(struct threads *threads);

/* NULL for a thread that nothing is done with, and for NULL. */
struct debugged_thread *threads_find(const struct threads *threads, const struct invocation *invocation);

/* Takes over the probe's hold on the thread. `breakpoint_id` is 0 for the probe of a step. */
void threads_note_hit(struct threads *threads, const struct probe_stop *stop, uint64_t breakpoint_id);
void threads_settle(struct threads *threads);

/* Adds a suspension, which ends any step. The session and the waiter are borrowed; the latter only on success. */
bool threads_suspend(struct threads *threads, struct invocation *invocation, const struct session *session,
                     void *waiter, GError **error);

/* Undoes one suspension, or all. */
void threads_resume(struct debugged_thread *thread, const struct session *session, bool fully);

/* For a thread that is shown. Once that has succeeded, threads_run_step() sets it going, which may end the step. */
bool threads_begin_step(struct debugged_thread *thread, struct step_request request, const struct session *session,
                        uint64_t step_id, GError **error);
void threads_run_step(struct debugged_thread *thread);

void threads_forget_invocation(struct threads *threads, const struct invocation *invocation);
void threads_forget_session(struct threads *threads, const struct session *session);
