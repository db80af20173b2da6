#include "base/error.h"

#include <errno.h>

static GQuark error_domain(void)
{
    return g_quark_from_static_string("snag");
}

static enum status status_of_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ESRCH:
        return STATUS_NOT_FOUND;
    case EEXIST:
        return STATUS_ALREADY_EXISTS;
    case EPERM:
    case EACCES:
        return STATUS_PERMISSION_DENIED;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
        return STATUS_RESOURCE_EXHAUSTED;
    case EPIPE:
        return STATUS_CLOSED_PIPE;
    default:
        return STATUS_UNAVAILABLE;
    }
}

void error_set(GError **error, enum status status, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(error_domain(), status, format, arguments));
    va_end(arguments);
}

void error_set_errno(GError **error, const char *format, ...)
{
    int number = errno;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    const char *remedy = number == EMFILE ? "; raise the limit with ulimit -n" : "";
    error_set(error, status_of_errno(number), "%s: %s%s", what, g_strerror(number), remedy);
    errno = number;
}
