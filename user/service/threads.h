/*
 * The threads that are suspended, stepping or just hit. The service keeps one hold of the tracer on each that should
 * be stopped, however deeply it is suspended. Callbacks only note what happened; threads_settle() acts on it, so that
 * all the probes of one stop are judged together.
 */
#pragma once

#include "engine/step.h"
#include "registry/suspension.h"
#include "service/core.h"

struct debugged_thread {
    struct service *service;
    struct invocation *invocation;
    struct suspensions suspensions;
    bool has_hold;
    bool is_pursued; /* by the suspender, for want of a hold */
    bool was_chased; /* it has just been caught while it ran, so the uprobe's place means nothing to the user */
    struct thread_stop *stop; /* NULL unless it has stopped */
    bool is_at_usdt;
    uint64_t seen_pc; /* it stands before this instruction, whose breakpoints must let it pass; or 0 */

    struct step *step;
    const struct session *step_owner; /* NULL if no StepCompleted is owed */
    uint64_t step_id;
    GError *step_failure; /* why the step was given up, to be told once the thread has stopped */

    /* Noted, and not settled yet. */
    bool has_news;
    struct record *hit;
    GArray *hit_breakpoints; /* uint64_t ids */
};

void threads_init(struct service *service);
void threads_deinit(struct service *service);

struct invocation *threads_find_invocation(struct service *service, uint64_t id, GError **error);

/* NULL for a thread that the service has nothing to do with. */
struct debugged_thread *threads_find(struct service *service, const struct invocation *invocation);
struct debugged_thread *threads_find_stopped(struct service *service, uint64_t invocation_id, GError **error);

/* Takes over the probe's hold on the thread. `breakpoint_id` is 0 for the probe of a step. */
void threads_note_hit(struct service *service, const struct engine_stop *stop, uint64_t breakpoint_id);
void threads_settle(struct service *service);

/* Adds a suspension, which ends any step. `waiter` goes to suspends_finish_one() if this returns true. */
bool threads_suspend(struct service *service, struct invocation *invocation, const struct session *session,
                     void *waiter, GError **error);

/* Undoes one suspension, or all. This can free the thread. */
void threads_resume(struct debugged_thread *thread, const struct session *session, bool fully);

call_handler handle_step_invocation;

void threads_forget_invocation(struct service *service, const struct invocation *invocation);
void threads_forget_session(struct service *service, const struct session *session);
