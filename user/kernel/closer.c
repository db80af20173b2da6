#include "kernel/closer.h"

#include "base/cleanup.h"

enum {
    CLOSING_THREADS = 32
};

static GMutex lock;
static GThreadPool *pool;
static _Atomic int pending;

static void close_now(void *fd_plus_one, void *unused G_GNUC_UNUSED)
{
    close(GPOINTER_TO_INT(fd_plus_one) - 1);
    pending--;
}

void closer_close_later(int fd)
{
    LOCK_SCOPE(&lock);
    if (!pool)
        pool = g_thread_pool_new(close_now, NULL, CLOSING_THREADS, FALSE, NULL);
    pending++;
    g_thread_pool_push(pool, GINT_TO_POINTER(fd + 1), NULL);
}

bool closer_is_busy(void)
{
    return pending > 0;
}

void closer_wait(void)
{
    g_mutex_lock(&lock);
    GThreadPool *ending = g_steal_pointer(&pool);
    g_mutex_unlock(&lock);
    if (ending)
        g_thread_pool_free(ending, FALSE, TRUE);
}
