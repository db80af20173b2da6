/* The sessions' breakpoints. Each is a probe of the engine that stops, and goes when its session does. */
#pragma once

#include "service/core.h"

struct service_breakpoint {
    struct service *service;
    const struct session *owner;
    struct breakpoint *breakpoint;
};

call_handler handle_list_breakpoints;
call_handler handle_add_breakpoint;
call_handler handle_remove_breakpoint;

/* NULL if it has been removed. */
struct service_breakpoint *breakpoints_find(struct service *service, uint64_t id);
void breakpoints_remove(struct service *service, struct service_breakpoint *breakpoint);
void breakpoints_forget_session(struct service *service, const struct session *session);
