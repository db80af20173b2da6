#include "output/rotation.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/log.h"
#include "output/file.h"
#include "output/intervals.h"
#include "output/path.h"
#include "output/perf_symbols.h"
#include "output/rotated_names.h"

/* How far the time in a run's names may be moved on, to keep them apart from those of other runs. */
enum {
    MAX_SECONDS_AHEAD = 60
};

/* Takes one stream after another, and gives each a file. */
struct rotation {
    struct event_sink sink;
    struct output_options options;
    struct rotated_name name; /* of the current file */
    GQueue earlier, own;      /* the paths of the files that are kept, oldest first: of earlier runs, and of this */
    struct event_sink *current;
    bool is_complete; /* the current file has its summary */
    int lock_fd;      /* tells other runs that the current file is still being written */
    bool has_warned;
};

static int open_to_lock(int folder_fd, const char *path)
{
    return openat(folder_fd, output_path_name(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

/* Never over an existing file: a run that finds its name taken goes on under the next second's. */
static struct event_sink *open_new_file(struct rotation *rotation, GError **error)
{
    struct output_options options = rotation->options;
    options.rotate_ns = options.keep = 0;
    options.must_be_new = true;
    for (int tries = 0;; tries++) {
        g_autofree char *path = rotated_name_format(rotation->options.path, &rotation->name);
        g_autoptr(GError) refusal = NULL;
        options.path = path;
        struct event_sink *sink = output_open(&options, &refusal);
        if (sink) {
            g_queue_push_tail(&rotation->own, g_steal_pointer(&path));
            return sink;
        }
        if (refusal->code != STATUS_ALREADY_EXISTS || tries == MAX_SECONDS_AHEAD) {
            g_propagate_error(error, g_steal_pointer(&refusal));
            return NULL;
        }
        rotation->name = rotated_name_later(&rotation->name, 1);
    }
}

static bool open_next(struct rotation *rotation, GError **error)
{
    g_clear_pointer(&rotation->current, sink_destroy);
    fd_clear(&rotation->lock_fd);
    rotation->name.number++;
    rotation->current = open_new_file(rotation, error);
    if (!rotation->current)
        return false;
    const char *path = g_queue_peek_tail(&rotation->own);
    rotation->is_complete = false;
    auto_fd folder_fd = output_path_open_folder(path, NULL);
    rotation->lock_fd = open_to_lock(folder_fd, path);
    flock(rotation->lock_fd, LOCK_EX | LOCK_NB);
    return true;
}

/* A sorted array of struct rotated_name, for all in the folder that has such a name. */
static GArray *list_names(const char *path, GError **error)
{
    auto_fd folder_fd = output_path_open_folder(path, error);
    if (folder_fd < 0)
        return NULL;
    GArray *names = g_array_new(FALSE, FALSE, sizeof(struct rotated_name));
    int fd = openat(folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        log_warning("cannot look for earlier files beside %s: %s", path, g_strerror(errno));
        fd_clear(&fd);
        return names;
    }
    struct rotated_name name;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (rotated_name_parse(path, entry->d_name, &name))
            g_array_append_val(names, name);
    }
    closedir(folder);
    g_array_sort(names, rotated_name_compare);
    return names;
}

/* Not a link, nor another user's file, nor one that a run is still writing. */
static bool is_left_by_a_run(int folder_fd, const char *path, uid_t owner, bool *is_empty)
{
    struct stat status;
    if (fstatat(folder_fd, output_path_name(path), &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
        (status.st_uid != owner && status.st_uid != geteuid()))
        return false;
    *is_empty = status.st_size == 0;
    auto_fd fd = open_to_lock(folder_fd, path);
    return flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/* Most formats are written at their end, so a killed run leaves an empty file. Those go first, to spare good ones. */
static void adopt_earlier(struct rotation *rotation, const GArray *names)
{
    g_autoptr(GPtrArray) empty = g_ptr_array_new();
    struct stat own;
    uid_t owner = fstat(rotation->lock_fd, &own) == 0 ? own.st_uid : geteuid();
    auto_fd folder_fd = output_path_open_folder(rotation->options.path, NULL);
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *path =
            rotated_name_format(rotation->options.path, &g_array_index(names, struct rotated_name, i));
        bool is_empty;
        if (!is_left_by_a_run(folder_fd, path, owner, &is_empty))
            continue;
        if (is_empty)
            g_ptr_array_add(empty, g_steal_pointer(&path));
        else
            g_queue_push_tail(&rotation->earlier, g_steal_pointer(&path));
    }
    for (size_t i = empty->len; i-- > 0;)
        g_queue_push_head(&rotation->earlier, empty->pdata[i]);
}

/* `keep` complete files stay, beside the one that is being written. */
static void remove_oldest(struct rotation *rotation)
{
    unsigned most = rotation->options.keep + !rotation->is_complete;
    while (rotation->options.keep && rotation->earlier.length + rotation->own.length > most) {
        g_autofree char *path = g_queue_pop_head(rotation->earlier.length ? &rotation->earlier : &rotation->own);
        auto_fd folder_fd = output_path_open_folder(path, NULL);
        if (unlinkat(folder_fd, output_path_name(path), 0) != 0 && errno != ENOENT)
            log_warning_once(&rotation->has_warned, "--keep cannot remove %s: %s", path, g_strerror(errno));
        if (rotation->options.format == FORMAT_PERF)
            perf_symbols_remove(folder_fd, path);
    }
}

static bool rotation_write(struct event_sink *sink, const struct event *event, GError **error)
{
    struct rotation *rotation = (struct rotation *)sink;
    if (rotation->is_complete && !open_next(rotation, error))
        return false;
    if (!rotation->current->write(rotation->current, event, error))
        return false;
    rotation->is_complete = event->kind == EVENT_SUMMARY;
    /* Also at a start, for a service that is killed each time before it has completed a file. */
    if (event->kind == EVENT_START || event->kind == EVENT_SUMMARY)
        remove_oldest(rotation);
    return true;
}

static bool rotation_flush(struct event_sink *sink, uint64_t time_ns, GError **error)
{
    struct event_sink *current = ((struct rotation *)sink)->current;
    return current->flush(current, time_ns, error);
}

static size_t rotation_backlog(const struct event_sink *sink)
{
    return sink_backlog(((const struct rotation *)sink)->current);
}

static void rotation_destroy(struct event_sink *sink)
{
    struct rotation *rotation = (struct rotation *)sink;
    g_clear_pointer(&rotation->current, sink_destroy);
    fd_clear(&rotation->lock_fd);
    g_queue_clear_full(&rotation->earlier, g_free);
    g_queue_clear_full(&rotation->own, g_free);
    g_free(rotation);
}

char *rotation_names(const struct event_sink *sink)
{
    const GQueue *paths = &((const struct rotation *)intervals_output(sink))->own;
    return paths->length == 1 ? g_strdup(paths->head->data)
                              : g_strconcat(paths->head->data, " through ", paths->tail->data, NULL);
}

/* The time tells the files of one run from another's, so a run that starts in the same second takes the next. */
static struct rotated_name first_free_name(const GArray *names)
{
    struct rotated_name name = rotated_name_now(), limit = rotated_name_later(&name, MAX_SECONDS_AHEAD);
    for (size_t i = 0; i < names->len; i++) {
        const struct rotated_name *taken = &g_array_index(names, struct rotated_name, i);
        if (strcmp(taken->time, name.time) >= 0 && strcmp(taken->time, limit.time) < 0)
            name = rotated_name_later(taken, 1);
    }
    name.number = 0;
    return name;
}

struct event_sink *rotation_open(const struct output_options *options, GError **error)
{
    if (output_path_is_stdout(options->path)) {
        error_set(error, STATUS_USAGE, "--rotate writes a series of files, which stdout cannot hold; name one with -o");
        return NULL;
    }
    struct stat status;
    if (stat(options->path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(error, STATUS_USAGE, "--rotate writes a series of files, and %s is not a file", options->path);
        return NULL;
    }
    g_autoptr(GArray) names = list_names(options->path, error);
    if (!names)
        return NULL;
    struct rotation *rotation = g_new(struct rotation, 1);
    *rotation = (struct rotation){
        .sink = {rotation_write, rotation_flush, rotation_destroy, rotation_backlog, NULL},
        .options = *options,
        .name = first_free_name(names),
        .lock_fd = -1,
    };
    if (!open_next(rotation, error)) {
        rotation_destroy(&rotation->sink);
        return NULL;
    }
    if (options->keep)
        adopt_earlier(rotation, names);
    return intervals_create(options->rotate_ns, &rotation->sink);
}
