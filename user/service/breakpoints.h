/* The sessions' breakpoints. Each is a probe of the engine that stops, and goes when its session does. */
#pragma once

#include "service/core.h"

struct service_breakpoint {
    struct service *service;
    const struct session *owner;
    struct breakpoint *breakpoint; /* the engine's, or else `disabled` */
    struct breakpoint disabled;
    pid_t only_tid;
    bool is_unnumbered;
    GStrv logged; /* the expressions of one that logs and goes on; NULL for one that stops */
};

call_handler handle_list_breakpoints;
call_handler handle_add_breakpoint;
call_handler handle_change_breakpoint;
call_handler handle_remove_breakpoint;

/* For struct threads_observer. Every breakpoint counts the hit, and the oldest that stops is the one told of. */
struct stopping_breakpoint breakpoints_take_hits(void *service, struct debugged_thread *thread);

void breakpoints_forget_session(struct service *service, const struct session *session);
