/*
 * Why a thread is suspended. Suspensions nest, and each belongs to a session: the one that asked for it, or whose
 * breakpoint was hit. One that has been asked for waits until the thread stops, and a resume can cancel it meanwhile.
 */
#pragma once

#include "registry/registry.h"
#include "registry/session.h"

struct suspension {
    const struct session *owner; /* borrowed */
    void *waiter;                /* the caller's request that waits for the thread to stop; NULL once it has */
};

struct suspensions {
    struct invocation *invocation; /* borrowed, and must outlive this; its suspension_depth is kept up to date */
    GArray *items;                 /* struct suspension, oldest first */
};

void suspensions_init(struct suspensions *suspensions, struct invocation *invocation);
void suspensions_deinit(struct suspensions *suspensions);

void suspensions_add(struct suspensions *suspensions, const struct session *owner, void *waiter);

/* Removes the session's latest; if it has none, then the latest of any. Gives the waiter that this cancels, or NULL. */
void *suspensions_resume(struct suspensions *suspensions, const struct session *session);

bool suspensions_include(const struct suspensions *suspensions, const struct session *session);

/* Ends the wait of the oldest suspension that has one, and gives its waiter; NULL if none is left. */
void *suspensions_complete_one(struct suspensions *suspensions);
