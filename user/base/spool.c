#include "base/spool.h"

#include <fcntl.h>
#include <poll.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/patience.h"

enum {
    BRIEF_WAIT_MS = 50,
};

/* Counted by reference, since a thread that is stuck in a write outlives its owner. */
struct spool {
    GMutex lock;
    GCond changed;
    int fd;
    GQueue chunks; /* GBytes */
    _Atomic size_t backlog;
    _Atomic int failure;
    uint64_t progress_ns;
    bool is_stalled; /* a brief wait was in vain, and the backlog has not been empty since */
    bool is_closed;
    GThread *thread;
};

int write_whole(int fd, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, bytes + done, size - done);
        if (written >= 0)
            done += written;
        else if (errno == EAGAIN) /* A target that shares the stream may have made it non-blocking. */
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static void spool_deinit(void *pointer)
{
    struct spool *spool = pointer;
    g_queue_clear_full(&spool->chunks, (GDestroyNotify)g_bytes_unref);
    g_mutex_clear(&spool->lock);
    g_cond_clear(&spool->changed);
    close(spool->fd);
}

static void write_oldest(struct spool *spool)
{
    g_autoptr(GBytes) chunk = g_queue_pop_head(&spool->chunks);
    size_t size;
    const char *bytes = g_bytes_get_data(chunk, &size);
    g_mutex_unlock(&spool->lock);
    if (!spool->failure)
        spool->failure = write_whole(spool->fd, bytes, size);
    g_mutex_lock(&spool->lock);
    spool->backlog -= size;
    spool->progress_ns = clock_now_ns();
    if (spool->backlog)
        return;
    spool->is_stalled = false;
    g_cond_broadcast(&spool->changed);
}

static void *run_writer(void *user)
{
    struct spool *spool = user;
    g_mutex_lock(&spool->lock);
    while (!spool->is_closed) {
        if (spool->chunks.length)
            write_oldest(spool);
        else
            g_cond_wait(&spool->changed, &spool->lock);
    }
    g_mutex_unlock(&spool->lock);
    g_atomic_rc_box_release_full(spool, spool_deinit);
    return NULL;
}

struct spool *spool_create(int fd)
{
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (own_fd < 0)
        return NULL;
    struct spool *spool = g_atomic_rc_box_new0(struct spool);
    spool->fd = own_fd;
    g_mutex_init(&spool->lock);
    g_cond_init(&spool->changed);
    spool->thread = g_thread_new("snag-writer", run_writer, g_atomic_rc_box_acquire(spool));
    return spool;
}

void spool_destroy(struct spool *spool)
{
    g_mutex_lock(&spool->lock);
    spool->is_closed = true;
    g_cond_broadcast(&spool->changed);
    g_mutex_unlock(&spool->lock);
    if (spool->backlog)
        g_thread_unref(spool->thread);
    else
        g_thread_join(spool->thread);
    g_atomic_rc_box_release_full(spool, spool_deinit);
}

void spool_add(struct spool *spool, const char *bytes, size_t size)
{
    if (!size)
        return;
    GBytes *chunk = g_bytes_new(bytes, size);
    LOCK_SCOPE(&spool->lock);
    g_queue_push_tail(&spool->chunks, chunk);
    spool->backlog += size;
    g_cond_broadcast(&spool->changed);
}

size_t spool_backlog(const struct spool *spool)
{
    return spool->backlog;
}

int spool_failure(const struct spool *spool)
{
    return spool->failure;
}

/* With the lock held. Returns whether the backlog is gone. */
static bool wait_a_moment(struct spool *spool)
{
    int64_t deadline = g_get_monotonic_time() + BRIEF_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    while (spool->backlog && g_cond_wait_until(&spool->changed, &spool->lock, deadline))
        continue;
    return !spool->backlog;
}

void spool_wait_briefly(struct spool *spool)
{
    LOCK_SCOPE(&spool->lock);
    if (!spool->is_stalled)
        spool->is_stalled = !wait_a_moment(spool);
}

bool spool_drain(struct spool *spool)
{
    LOCK_SCOPE(&spool->lock);
    uint64_t began_ns = clock_now_ns();
    while (!wait_a_moment(spool)) {
        if (patience_now() == PATIENCE_SHORT && patience_is_stuck(MAX(began_ns, spool->progress_ns)))
            return false;
    }
    return true;
}
