/* Scope cleanup for what GLib's g_autofree and g_autoptr do not cover. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <unistd.h>

/* Closes a descriptor unless it is negative, and keeps errno for the error that is on its way out. */
static inline void fd_clear(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

#define auto_fd __attribute__((cleanup(fd_clear))) int

/* After DEFINE_AUTO(binary, binary_unref), `auto_ptr(binary) b = ...` is released at the end of its scope. */
#define DEFINE_AUTO(tag, release)                     \
    static inline void tag##_auto(struct tag **owner) \
    {                                                 \
        if (*owner)                                   \
            release(*owner);                          \
    }
#define auto_ptr(tag) __attribute__((cleanup(tag##_auto))) struct tag *

/* Holds a GMutex until the end of the scope. */
#define LOCK_SCOPE(mutex) g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(mutex)
