#include "output/path.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"

enum {
    MAX_LINKS = 40, /* in one path, as for the kernel */
    FOLDER_MODE = 0700,
};

/* A walk along a path. It follows symbolic links itself, since each can lead through more of them. */
struct walk {
    const char *path; /* as the user gave it, for messages */
    int folder_fd;    /* how far it has come */
    unsigned links;
};

static void walk_deinit(struct walk *walk)
{
    fd_clear(&walk->folder_fd);
}

#define auto_walk __attribute__((cleanup(walk_deinit))) struct walk

static bool sudo_id(const char *variable, guint64 *id)
{
    const char *text = g_getenv(variable);
    return geteuid() == 0 && text && g_ascii_string_to_unsigned(text, 10, 0, G_MAXUINT32 - 1, id, NULL);
}

static void give_to_caller(int fd)
{
    guint64 user, group;
    /* Some file systems have no owners, and the output is worth having there too. */
    if (sudo_id("SUDO_UID", &user) && sudo_id("SUDO_GID", &group))
        (void)!fchown(fd, user, group);
}

static bool is_trusted(uid_t owner)
{
    guint64 caller;
    return owner == 0 || owner == geteuid() || (sudo_id("SUDO_UID", &caller) && owner == caller);
}

static bool is_own_group(gid_t group)
{
    guint64 callers;
    return group == 0 || group == getegid() || (sudo_id("SUDO_GID", &callers) && group == callers);
}

static bool is_shared(int folder_fd)
{
    struct stat folder;
    return fstat(folder_fd, &folder) != 0 || (folder.st_mode & S_IWOTH) || !is_trusted(folder.st_uid) ||
           ((folder.st_mode & S_IWGRP) && !is_own_group(folder.st_gid));
}

const char *output_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool fail_to_write(const struct walk *walk, GError **error)
{
    return fail_errno(error, "cannot write %s", walk->path);
}

/* Holds on to what has the name now, be it a link, so that what is examined is what is used. */
static int pin(const struct walk *walk, const char *name, struct stat *status)
{
    int fd = openat(walk->folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, status) != 0)
        fd_clear(&fd);
    return fd;
}

/* A link such as /proc/self/fd/3 leads to an open file, whatever its text says, so only the kernel can follow it. */
static bool is_plain_link(int pinned, const struct stat *status)
{
    struct statfs filesystem;
    return S_ISLNK(status->st_mode) && (fstatfs(pinned, &filesystem) != 0 || filesystem.f_type != PROC_SUPER_MAGIC);
}

/* NULL with errno set. Caller frees. */
static char *read_link(struct walk *walk, int pinned)
{
    char target[PATH_MAX];
    errno = ELOOP;
    ssize_t length = ++walk->links > MAX_LINKS ? -1 : readlinkat(pinned, "", target, sizeof target);
    return length < 0 ? NULL : g_strndup(target, length);
}

/* Takes over `folder_fd`, which is -1 if it could not be opened. */
static bool move_to(struct walk *walk, int folder_fd, GError **error)
{
    if (folder_fd < 0)
        return fail_to_write(walk, error);
    fd_clear(&walk->folder_fd);
    walk->folder_fd = folder_fd;
    return true;
}

static bool enter_folders(struct walk *walk, const char *route, bool makes_them, GError **error);

static bool descend(struct walk *walk, const char *name, bool makes_it, GError **error)
{
    struct stat status;
    auto_fd pinned = pin(walk, name, &status);
    if (pinned < 0 && errno == ENOENT && makes_it) {
        int made = output_path_create_folder(walk->folder_fd, name);
        if (made >= 0 || errno != EEXIST)
            return move_to(walk, made, error);
        pinned = pin(walk, name, &status);
    }
    if (pinned < 0)
        return fail_to_write(walk, error);
    if (!S_ISLNK(status.st_mode))
        return move_to(walk, openat(pinned, ".", O_PATH | O_DIRECTORY | O_CLOEXEC), error);
    if (!is_trusted(status.st_uid))
        return fail(error, STATUS_PERMISSION_DENIED,
                    "cannot write %s: %s is another user's symbolic link; name the real folder", walk->path, name);
    if (!is_plain_link(pinned, &status))
        return move_to(walk, openat(walk->folder_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC), error);
    g_autofree char *target = read_link(walk, pinned);
    if (!target)
        return fail_to_write(walk, error);
    g_autofree char *route = g_strconcat(target, "/", NULL);
    return enter_folders(walk, route, false, error);
}

/* Goes as far as the last slash of `route`. */
static bool enter_folders(struct walk *walk, const char *route, bool makes_them, GError **error)
{
    if ((*route == '/' || walk->folder_fd < 0) &&
        !move_to(walk, open(*route == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC), error))
        return false;
    g_auto(GStrv) parts = g_strsplit(route, "/", -1);
    for (char **part = parts; part[0] && part[1]; part++) {
        if (**part && !descend(walk, *part, makes_them, error))
            return false;
    }
    return true;
}

int output_path_open_folder(const char *path, GError **error)
{
    auto_walk walk = {.path = path, .folder_fd = -1};
    return enter_folders(&walk, path, false, error) ? g_steal_fd(&walk.folder_fd) : -1;
}

int output_path_ensure_folder(const char *path, GError **error)
{
    auto_walk walk = {.path = path, .folder_fd = -1};
    g_autofree char *route = g_strconcat(path, "/", NULL);
    if (!*path)
        error_set(error, STATUS_USAGE, "the folder's name is empty; the current one is .");
    return *path && enter_folders(&walk, route, true, error) ? g_steal_fd(&walk.folder_fd) : -1;
}

/* Why something that is already there may have been put there for root to write to, or NULL. */
static const char *suspicion(int folder_fd, const struct stat *status)
{
    if (S_ISLNK(status->st_mode) && !is_trusted(status->st_uid))
        return "another user's symbolic link";
    if (!is_shared(folder_fd) || S_ISDIR(status->st_mode))
        return NULL;
    if (S_ISLNK(status->st_mode) || status->st_nlink > 1)
        return "a link in a shared folder";
    return is_trusted(status->st_uid) ? NULL : "another user's file in a shared folder";
}

static bool open_examined(const struct walk *walk, const char *name, const struct stat *seen, int *fd, GError **error)
{
    bool is_link = S_ISLNK(seen->st_mode);
    /* Only a FIFO that has been examined may keep snag waiting; not one that takes a file's place now, nor a lease. */
    int flags =
        O_WRONLY | O_CLOEXEC | O_NOCTTY | (is_link ? 0 : O_NOFOLLOW) | (S_ISREG(seen->st_mode) ? O_NONBLOCK : 0);
    struct stat opened;
    auto_fd found = openat(walk->folder_fd, name, flags);
    if (found < 0 || fstat(found, &opened) != 0)
        return fail_to_write(walk, error);
    if (!is_link && (opened.st_ino != seen->st_ino || suspicion(walk->folder_fd, &opened)))
        return fail(error, STATUS_ABORTED, "cannot write %s: it was replaced while snag opened it; try again",
                    walk->path);
    *fd = g_steal_fd(&found);
    return true;
}

static bool open_last_part(struct walk *walk, const char *route, int *fd, GError **error)
{
    const char *name = g_str_has_suffix(route, "/") ? "." : output_path_name(route);
    struct stat seen;
    auto_fd pinned = pin(walk, name, &seen);
    if (pinned < 0)
        return (errno == ENOENT && !walk->links) || fail_to_write(walk, error);
    const char *why = suspicion(walk->folder_fd, &seen);
    if (why)
        return fail(error, STATUS_PERMISSION_DENIED, "cannot write %s: it %s %s; remove it, or choose another name",
                    walk->path, walk->links ? "leads to" : "is", why);
    if (!is_plain_link(pinned, &seen))
        return open_examined(walk, name, &seen, fd, error);
    g_autofree char *target = read_link(walk, pinned);
    if (!target)
        return fail_to_write(walk, error);
    return enter_folders(walk, target, false, error) && open_last_part(walk, target, fd, error);
}

bool output_path_open_existing(int folder_fd, const char *path, int *fd, GError **error)
{
    auto_walk walk = {.path = path, .folder_fd = -1};
    *fd = -1;
    return move_to(&walk, fcntl(folder_fd, F_DUPFD_CLOEXEC, 0), error) && open_last_part(&walk, path, fd, error);
}

int output_path_create(int folder_fd, const char *path, mode_t mode, GError **error)
{
    int fd = openat(folder_fd, output_path_name(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        error_set_errno(error, "cannot write %s", path);
    else
        give_to_caller(fd);
    return fd;
}

int output_path_create_folder(int folder_fd, const char *name)
{
    if (mkdirat(folder_fd, name, FOLDER_MODE) != 0)
        return -1;
    int fd = openat(folder_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        give_to_caller(fd);
    return fd;
}
