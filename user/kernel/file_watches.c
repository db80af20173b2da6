#include "kernel/file_watches.h"

#include <glib.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "kernel/closer.h"

struct file_watch {
    int number; /* inotify's, or -1 */
    unsigned users;
    bool has_fired;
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

struct file_watch *file_watches_add(struct file_watches *watches, int fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    int number = inotify_add_watch(watches->fd, path, IN_MODIFY | IN_ONESHOT);
    struct file_watch *watch = g_hash_table_lookup(watches->armed, GINT_TO_POINTER(number));
    if (!watch) {
        watch = g_new(struct file_watch, 1);
        *watch = (struct file_watch){.number = number};
        g_hash_table_insert(watches->armed, GINT_TO_POINTER(number), watch);
    }
    watch->users++;
    return watch;
}

void file_watches_drop(struct file_watches *watches, struct file_watch *watch)
{
    if (--watch->users)
        return;
    if (!watch->has_fired) {
        inotify_rm_watch(watches->fd, watch->number);
        g_hash_table_remove(watches->armed, GINT_TO_POINTER(watch->number));
    }
    g_free(watch);
}

int file_watches_fd(const struct file_watches *watches)
{
    return watches->fd;
}

unsigned file_watches_read(struct file_watches *watches)
{
    unsigned count = 0;
    /* A watch on a file has no name after its event. */
    for (struct inotify_event event; read(watches->fd, &event, sizeof event) == sizeof event;) {
        void *watch;
        if ((event.mask & IN_MODIFY) &&
            g_hash_table_steal_extended(watches->armed, GINT_TO_POINTER(event.wd), NULL, &watch)) {
            ((struct file_watch *)watch)->has_fired = true;
            count++;
        }
    }
    return count;
}

bool file_watch_has_fired(const struct file_watch *watch)
{
    return watch->has_fired;
}
