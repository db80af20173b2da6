/* Calls Push over HTTP, by the Connect protocol. The only user of libcurl. */
#pragma once

#include <stdint.h>

#include "push/address.h"
#include "push/config.h"

enum push_outcome {
    PUSH_ACCEPTED,
    PUSH_REFUSED,     /* the request itself is at fault, so another try is of no use */
    PUSH_DEFERRED,    /* the store cannot take it now, which may be for a reason in this request */
    PUSH_UNAVAILABLE, /* the store would have taken no request */
    PUSH_UNANSWERED,  /* it was sent whole, and may have been stored */
};

struct push_answer {
    enum push_outcome outcome;
    char *reason;     /* the caller's; NULL if accepted. It holds no secret. */
    uint64_t wait_ns; /* how long the store asked to be left alone; or 0 */
};

/* Loads libcurl, but opens nothing until the first call. Both arguments are borrowed for the client's life. */
struct push_client *push_client_create(const struct push_address *address, const struct push_config *config,
                                       GError **error);
void push_client_destroy(struct push_client *client);

/* Blocks, for half a minute at most. Only one thread may call it. */
struct push_answer push_client_call(struct push_client *client, const GString *body);

/* From any thread: the call that is under way, and each later one, fails within a second. */
void push_client_abort(struct push_client *client);
