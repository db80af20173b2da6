#include "kernel/file_watches.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "kernel/closer.h"

struct file_watch {
    int number; /* inotify's, or -1 */
    unsigned users;
    int fd; /* its own */
    off_t size;
    bool was_cut, has_fired;
};

struct file_watches {
    int fd;
    GHashTable *armed; /* number -> struct file_watch */
};

struct file_watches *file_watches_create(void)
{
    struct file_watches *watches = g_new(struct file_watches, 1);
    *watches = (struct file_watches){inotify_init1(IN_NONBLOCK | IN_CLOEXEC), g_hash_table_new(NULL, NULL)};
    return watches;
}

void file_watches_destroy(struct file_watches *watches)
{
    if (watches->fd >= 0)
        closer_close_later(watches->fd);
    g_hash_table_unref(watches->armed);
    g_free(watches);
}

static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

struct file_watch *file_watches_add(struct file_watches *watches, int fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    int number = inotify_add_watch(watches->fd, path, IN_MODIFY | IN_CLOSE_WRITE);
    struct file_watch *watch = g_hash_table_lookup(watches->armed, GINT_TO_POINTER(number));
    if (!watch) {
        watch = g_new(struct file_watch, 1);
        *watch = (struct file_watch){.number = number, .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0), .size = size_of(fd)};
        g_hash_table_insert(watches->armed, GINT_TO_POINTER(number), watch);
    }
    watch->users++;
    return watch;
}

static void disarm(struct file_watches *watches, struct file_watch *watch)
{
    inotify_rm_watch(watches->fd, watch->number);
    g_hash_table_remove(watches->armed, GINT_TO_POINTER(watch->number));
    fd_clear(&watch->fd);
}

void file_watches_drop(struct file_watches *watches, struct file_watch *watch)
{
    if (--watch->users)
        return;
    if (!watch->has_fired)
        disarm(watches, watch);
    g_free(watch);
}

int file_watches_fd(const struct file_watches *watches)
{
    return watches->fd;
}

/* Cutting off a file's end changes no code. But a shorter file that is written over it looks the same until its close.
 */
static bool is_rewritten(struct file_watch *watch, uint32_t mask)
{
    if (!(mask & IN_MODIFY))
        return watch->was_cut && (mask & IN_CLOSE_WRITE);
    off_t size = size_of(watch->fd);
    watch->was_cut = size > 0 && size < watch->size;
    watch->size = size;
    return !watch->was_cut;
}

unsigned file_watches_read(struct file_watches *watches)
{
    unsigned count = 0;
    /* A watch on a file has no name after its event. */
    for (struct inotify_event event; read(watches->fd, &event, sizeof event) == sizeof event;) {
        struct file_watch *watch = g_hash_table_lookup(watches->armed, GINT_TO_POINTER(event.wd));
        if (watch && is_rewritten(watch, event.mask)) {
            disarm(watches, watch);
            watch->has_fired = true;
            count++;
        }
    }
    return count;
}

bool file_watch_has_fired(const struct file_watch *watch)
{
    return watch->has_fired;
}
