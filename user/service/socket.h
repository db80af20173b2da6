/* The debug service on a Unix socket. A client commands a root process, so only snag's own user and root get in. */
#pragma once

#include "service/service.h"

enum {
    SOCKET_MAX_REQUEST = 1 << 20,
};

/* Makes the socket, with mode 0600. It replaces a socket on which nothing listens, and nothing else. */
struct listener *listener_create(const char *path, GError **error);

/* Takes clients, each as a session of the service. */
void listener_start(struct listener *listener, struct service *service);

/* Gives the clients a moment to read what waits for them, closes their sessions, and removes the socket. */
void listener_destroy(struct listener *listener);
DEFINE_AUTO(listener, listener_destroy)
