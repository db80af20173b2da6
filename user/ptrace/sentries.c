#include "ptrace/sentries.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    LONGEST_STAND_MS = 10,
    REST_MS = 1000, /* after a stand that was in vain */
};

struct sentries {
    int ring_fd, end_fd;
    GPtrArray *threads;
    GAsyncQueue *readiness; /* each thread puts itself here once it is in its place */
    int next_cpu;
};

/* The lowest real-time priority, which takes the CPU from no real-time thread of a target. */
bool sentries_admit_this_thread(void)
{
    return sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0;
}

static bool is_readable(int fd, int patience_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, patience_ms) > 0;
}

static void *keep_watch(void *user)
{
    struct sentries *sentries = user;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(sentries->next_cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    g_async_queue_push(sentries->readiness, sentries);

    struct pollfd fds[] = {{sentries->ring_fd, POLLIN, 0}, {sentries->end_fd, POLLIN, 0}};
    while (poll(fds, G_N_ELEMENTS(fds), -1) < 0 || !fds[1].revents) {
        uint64_t deadline_ns = clock_now_ns() + LONGEST_STAND_MS * NS_PER_MS;
        while (is_readable(sentries->ring_fd, 0) && clock_now_ns() < deadline_ns)
            sched_yield();
        if (clock_now_ns() >= deadline_ns && is_readable(sentries->ring_fd, 0))
            is_readable(sentries->end_fd, REST_MS);
    }
    return NULL;
}

struct sentries *sentries_create(int ring_fd, GError **error)
{
    cpu_set_t allowed;
    /* The new threads inherit the priority. */
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0 || !sentries_admit_this_thread()) {
        error_set(error, STATUS_UNAVAILABLE,
                  "snag may have no real-time threads here (%s), so only break signal:fatal stops at a crash; that "
                  "keeps every thread under ptrace",
                  g_strerror(errno));
        return NULL;
    }
    int end_fd = eventfd(0, EFD_CLOEXEC);
    if (end_fd < 0) {
        error_set_errno(error, "cannot wait for crashes");
        return NULL;
    }
    struct sentries *sentries = g_new(struct sentries, 1);
    *sentries = (struct sentries){ring_fd, end_fd, g_ptr_array_new(), g_async_queue_new(), 0};
    for (; sentries->next_cpu < CPU_SETSIZE; sentries->next_cpu++) {
        if (!CPU_ISSET(sentries->next_cpu, &allowed))
            continue;
        g_ptr_array_add(sentries->threads, g_thread_new("snag-sentry", keep_watch, sentries));
        g_async_queue_pop(sentries->readiness);
    }
    return sentries;
}

void sentries_destroy(struct sentries *sentries)
{
    eventfd_write(sentries->end_fd, 1);
    for (size_t i = 0; i < sentries->threads->len; i++)
        g_thread_join(sentries->threads->pdata[i]);
    g_ptr_array_unref(sentries->threads);
    g_async_queue_unref(sentries->readiness);
    close(sentries->end_fd);
    g_free(sentries);
}
