/* Size-prefixed buffers over a stream socket, on the main context. Nothing here waits for the peer. */
#pragma once

#include <sys/un.h>

#include "schemas/flat.h"

struct channel_setup {
    size_t max_frame; /* of what comes in */
    /*
     * For a server: input is left unread while this much output waits, and the peer is dropped when it falls this far
     * behind beyond the largest frame that waits. 0 for neither.
     */
    size_t pause_backlog, max_backlog;
    /* The frame has its prefix, and is not yet verified. Must not destroy the channel. */
    void (*on_frame)(void *user, const uint8_t *frame, size_t size);
    /* Comes once, and never inside channel_send(). `why` is NULL if the peer left. May destroy the channel. */
    void (*on_close)(void *user, const GError *why);
    void *user;
};

/* Takes over the descriptor. */
struct channel *channel_create(int fd, const struct channel_setup *setup);

/* Writes what the socket takes at once, and closes it. */
void channel_destroy(struct channel *channel);

void channel_send(struct channel *channel, const struct flat_type *type, const void *object);

/* Whether output still waits for a peer that is there. */
bool channel_is_sending(const struct channel *channel);

bool channel_address(const char *path, struct sockaddr_un *address, GError **error);
