/* The URL of a profile store. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

struct push_address {
    char *base;     /* as the user gave it, in its normal form; it holds no secret */
    char *endpoint; /* of the Push procedure */
    bool is_secure, is_loopback;
};

/* Refuses what could hold a secret: a user, a password or a query. No error repeats the text, for the same reason. */
struct push_address *push_address_parse(const char *text, GError **error);
void push_address_destroy(struct push_address *address);
DEFINE_AUTO(push_address, push_address_destroy)
