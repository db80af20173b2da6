/*
 * Errors are GErrors whose message is one line: what failed, why, and what to do.
 * A function that can fail takes `GError **error` last, and returns false or NULL.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The canonical RPC status codes, which the debug service sends as they are. */
enum status {
    STATUS_OK = 0,
    STATUS_CANCELLED = 1,
    STATUS_INVALID_ARGUMENT = 3,
    STATUS_DEADLINE_EXCEEDED = 4,
    STATUS_NOT_FOUND = 5,
    STATUS_ALREADY_EXISTS = 6,
    STATUS_PERMISSION_DENIED = 7,
    STATUS_RESOURCE_EXHAUSTED = 8,
    STATUS_FAILED_PRECONDITION = 9,
    STATUS_ABORTED = 10,
    STATUS_OUT_OF_RANGE = 11,
    STATUS_UNIMPLEMENTED = 12,
    STATUS_INTERNAL = 13,
    STATUS_UNAVAILABLE = 14,
    STATUS_DATA_LOSS = 15,
    /* These two never leave the command line. */
    STATUS_USAGE = 100,       /* exit status 2 */
    STATUS_CLOSED_PIPE = 101, /* ends snag quietly */
};

void error_set(GError **error, enum status status, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Appends ": " and the text of errno, which also picks the status. */
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline bool error_returned(void)
{
    return false;
}

/* For `return fail(...)`. Macros, so that static analysis sees the false. */
#define fail(...) (error_set(__VA_ARGS__), error_returned())
#define fail_errno(...) (error_set_errno(__VA_ARGS__), error_returned())
