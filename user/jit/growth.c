#include "jit/growth.h"

#include <stdbool.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/urgent_thread.h"

enum {
    PAUSE_US = 20 * 1000,
    MAX_STEPS = 1024,
};

struct step {
    uint64_t size, last_seen_ns;
};

struct growth {
    int fd;
    GQueue steps; /* struct step, oldest and smallest first */
};

static GMutex lock; /* of all that is here */
static GQueue watched;
static bool has_thread;

static void look(struct growth *growth)
{
    uint64_t now_ns = clock_now_ns();
    struct stat status;
    if (fstat(growth->fd, &status) < 0)
        return;
    struct step *last = g_queue_peek_tail(&growth->steps), now = {status.st_size, now_ns};
    if (last && last->size == now.size) {
        *last = now;
        return;
    }
    if (last && last->size > now.size)
        g_queue_clear_full(&growth->steps, g_free);
    if (growth->steps.length == MAX_STEPS)
        g_free(g_queue_pop_head(&growth->steps));
    g_queue_push_tail(&growth->steps, g_memdup2(&now, sizeof now));
}

static bool look_at_all(void)
{
    LOCK_SCOPE(&lock);
    for (const GList *one = watched.head; one; one = one->next)
        look(one->data);
    return has_thread = watched.length;
}

static void *keep_looking(void *unused G_GNUC_UNUSED)
{
    thread_make_urgent();
    while (look_at_all())
        g_usleep(PAUSE_US);
    return NULL;
}

struct growth *growth_watch(int fd)
{
    struct growth *growth = g_new(struct growth, 1);
    *growth = (struct growth){fd, G_QUEUE_INIT};
    LOCK_SCOPE(&lock);
    g_queue_push_tail(&watched, growth);
    if (!has_thread)
        g_thread_unref(g_thread_new("snag-growth", keep_looking, NULL));
    has_thread = true;
    return growth;
}

void growth_unwatch(struct growth *growth)
{
    LOCK_SCOPE(&lock);
    g_queue_remove(&watched, growth);
    g_queue_clear_full(&growth->steps, g_free);
    g_free(growth);
}

uint64_t growth_last_within(struct growth *growth, uint64_t size)
{
    LOCK_SCOPE(&lock);
    const struct step *step;
    while ((step = g_queue_peek_nth(&growth->steps, 1)) && step->size <= size)
        g_free(g_queue_pop_head(&growth->steps));
    step = g_queue_peek_head(&growth->steps);
    return step && step->size <= size ? step->last_seen_ns : 0;
}
