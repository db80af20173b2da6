#include "output/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/spool.h"
#include "output/path.h"

enum {
    SPILL_SIZE = 64 * 1024,
    PRIVATE_MODE = 0600,
    ORDINARY_MODE = 0666,
};

bool output_path_is_stdout(const char *path)
{
    return !path || !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}

static bool create(struct output_file *file, GError **error)
{
    mode_t mode = file->flags & OUTPUT_PRIVATE ? PRIVATE_MODE : ORDINARY_MODE;
    file->fd = output_path_create(file->folder_fd, file->path, mode, error);
    file->is_new = file->is_regular = file->fd >= 0;
    return file->is_new;
}

/* An empty file, such as one from mktemp, is not worth the place of an older FILE.old. */
static bool must_move_aside(const struct output_file *file)
{
    struct stat status;
    return file->flags & OUTPUT_KEEP_OLD && file->is_regular && fstat(file->fd, &status) == 0 && status.st_size > 0;
}

static bool open_path(struct output_file *file, GError **error)
{
    file->folder_fd = output_path_open_folder(file->path, error);
    if (file->folder_fd < 0)
        return false;
    if (!(file->flags & OUTPUT_NEW) && !output_path_open_existing(file->folder_fd, file->path, &file->fd, error))
        return false;
    if (file->fd < 0)
        return create(file, error);
    struct stat status;
    file->is_regular = fstat(file->fd, &status) == 0 && S_ISREG(status.st_mode);
    if (must_move_aside(file) && faccessat(file->folder_fd, ".", W_OK, AT_EACCESS) != 0)
        return fail_errno(error, "cannot keep %s as %s.old", file->path, file->path);
    return true;
}

/* Opened anew, a log file would be emptied or written from its start, and a socket refused. */
static bool share_stream(struct output_file *file, int stream, GError **error)
{
    file->fd = fcntl(stream, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return file->fd >= 0 || fail_errno(error, "cannot write %s", file->path);
}

static bool check_kind(struct output_file *file, GError **error)
{
    if (file->flags & OUTPUT_REGULAR && !file->is_regular)
        return fail(error, STATUS_USAGE, "this format needs a regular file, which %s is not; name one with -o",
                    file->path);
    if (!isatty(file->fd))
        return true;
    if (file->flags & OUTPUT_BINARY)
        return fail(error, STATUS_USAGE, "this format is binary, and %s is a terminal; name a file with -o",
                    file->path);
    const char *no_colour = g_getenv("NO_COLOR");
    file->colour = !(no_colour && *no_colour) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    return true;
}

struct output_file *output_file_open(const char *path, unsigned flags, GError **error)
{
    bool is_stdout = output_path_is_stdout(path);
    auto_ptr(output_file) file = g_new(struct output_file, 1);
    *file = (struct output_file){
        .buffer = g_string_new(NULL),
        .path = g_strdup(is_stdout ? "stdout" : path),
        .folder_fd = -1,
        .fd = -1,
        .flags = flags,
    };
    int stream = is_stdout ? STDOUT_FILENO : !strcmp(path, "/dev/stderr") ? STDERR_FILENO : -1;
    if (!(stream >= 0 ? share_stream(file, stream, error) : open_path(file, error)) || !check_kind(file, error))
        return NULL;
    return g_steal_pointer(&file);
}

bool output_file_begin(struct output_file *file, GError **error)
{
    if (file->has_begun)
        return true;
    file->has_begun = true;
    if (!file->is_regular || file->is_new)
        return true;
    if (must_move_aside(file)) {
        const char *name = output_path_name(file->path);
        g_autofree char *old_name = g_strconcat(name, ".old", NULL);
        if (renameat(file->folder_fd, name, file->folder_fd, old_name) != 0)
            return fail_errno(error, "cannot keep %s as %s.old", file->path, file->path);
        fd_clear(&file->fd);
        return create(file, error);
    }
    if (ftruncate(file->fd, 0) != 0 || (file->flags & OUTPUT_PRIVATE && fchmod(file->fd, PRIVATE_MODE) != 0))
        return fail_errno(error, "cannot write %s", file->path);
    return true;
}

static void note_write_failure(struct output_file *file, int number)
{
    if (file->failure || !number)
        return;
    errno = number;
    if (number == EPIPE)
        error_set(&file->failure, STATUS_CLOSED_PIPE, "the reader of %s has gone", file->path);
    else
        error_set_errno(&file->failure, "cannot write %s", file->path);
}

static void write_buffer(struct output_file *file)
{
    if (!(file->flags & OUTPUT_SPOOLED))
        note_write_failure(file, write_whole(file->fd, file->buffer->str, file->buffer->len));
    else if (file->spool || (file->spool = spool_create(file->fd)))
        spool_add(file->spool, file->buffer->str, file->buffer->len);
    else
        note_write_failure(file, errno);
}

static bool check(struct output_file *file, GError **error)
{
    if (file->spool)
        note_write_failure(file, spool_failure(file->spool));
    if (file->failure)
        g_propagate_error(error, g_error_copy(file->failure));
    return !file->failure;
}

bool output_file_flush(struct output_file *file, GError **error)
{
    if (!file->failure && output_file_begin(file, &file->failure))
        write_buffer(file);
    g_string_truncate(file->buffer, 0);
    return check(file, error);
}

bool output_file_flush_in_order(struct output_file *file, GError **error)
{
    if (output_file_flush(file, NULL) && file->spool)
        spool_wait_briefly(file->spool);
    return check(file, error);
}

bool output_file_drain(struct output_file *file, GError **error)
{
    if (output_file_flush(file, NULL) && file->spool && !spool_drain(file->spool))
        error_set(&file->failure, STATUS_DATA_LOSS, "%s is not being read, so up to %zu bytes at its end are dropped",
                  file->path, spool_backlog(file->spool));
    return check(file, error);
}

size_t output_file_backlog(const struct output_file *file)
{
    return file->spool ? spool_backlog(file->spool) : 0;
}

void output_file_spill(struct output_file *file)
{
    if (file->buffer->len >= SPILL_SIZE)
        output_file_flush(file, NULL);
}

void output_file_close(struct output_file *file)
{
    if (file->is_new && !file->has_begun)
        unlinkat(file->folder_fd, output_path_name(file->path), 0);
    g_clear_pointer(&file->spool, spool_destroy);
    fd_clear(&file->fd);
    fd_clear(&file->folder_fd);
    g_clear_error(&file->failure);
    g_string_free(file->buffer, TRUE);
    g_free(file->path);
    g_free(file);
}
