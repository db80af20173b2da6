/* A bounded queue of requests, and the thread that sends them, oldest first, and tries again with back-off. */
#pragma once

#include "push/client.h"
#include "push/request.h"

/* Both pointers are borrowed for the sender's life. `name` is the store's, for messages. */
struct push_sender *push_sender_create(struct push_client *client, const char *name, size_t queue_size);

/* Takes the request over, and never waits for the store. Where the queue is full, the oldest are dropped and counted.
 */
void push_sender_add(struct push_sender *sender, struct push_request *request);

/*
 * Gives the store a last, short time to take what waits, and logs what became of all profiles. Fails if some are still
 * unsent, or if the store has taken none of them. Nothing is added after this.
 */
bool push_sender_finish(struct push_sender *sender, GError **error);

void push_sender_destroy(struct push_sender *sender);
