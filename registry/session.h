/* The clients of the debug service, and the wait for them that holds a launched command. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct session {
    uint64_t id;
    bool is_ready;
    void *client; /* owned by the service */
};

enum readiness {
    READINESS_WAITING,
    READINESS_READY,   /* there is a session, and every one is ready */
    READINESS_ABORTED, /* there were sessions, and all have left */
};

struct session_set {
    GPtrArray *sessions; /* struct session, oldest first */
    bool had_any;
};

void session_set_init(struct session_set *set);
void session_set_deinit(struct session_set *set);

/* The set owns its sessions, and closing one frees it. A new session is not ready. */
struct session *session_set_open(struct session_set *set, uint64_t id, void *client);
void session_set_close(struct session_set *set, struct session *session);

enum readiness session_set_readiness(const struct session_set *set);
