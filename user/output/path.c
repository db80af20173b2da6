#include "output/path.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"

static bool sudo_id(const char *variable, guint64 *id)
{
    const char *text = g_getenv(variable);
    return geteuid() == 0 && text && g_ascii_string_to_unsigned(text, 10, 0, G_MAXUINT32 - 1, id, NULL);
}

void output_give_to_caller(int fd)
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

static bool is_shared(int folder_fd)
{
    struct stat folder;
    return fstat(folder_fd, &folder) != 0 || (folder.st_mode & S_IWOTH) || !is_trusted(folder.st_uid);
}

const char *output_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Replaces `folder_fd` by that of its subfolder `name`. */
static bool descend(int *folder_fd, const char *name, const char *path, GError **error)
{
    struct stat status;
    if (fstatat(*folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return fail_errno(error, "cannot write %s", path);
    bool is_link = S_ISLNK(status.st_mode);
    if (is_link && !is_trusted(status.st_uid))
        return fail(error, STATUS_PERMISSION_DENIED,
                    "cannot write %s: %s is another user's symbolic link; name the real folder", path, name);
    int next = openat(*folder_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC | (is_link ? 0 : O_NOFOLLOW));
    if (next < 0)
        return fail_errno(error, "cannot write %s", path);
    fd_clear(folder_fd);
    *folder_fd = next;
    return true;
}

int output_path_open_folder(const char *path, GError **error)
{
    auto_fd folder_fd = open(*path == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0) {
        error_set_errno(error, "cannot write %s", path);
        return -1;
    }
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    for (char **part = parts; part[0] && part[1]; part++) {
        if (**part && !descend(&folder_fd, *part, path, error))
            return -1;
    }
    return g_steal_fd(&folder_fd);
}

int output_path_make_folder(const char *path, GError **error)
{
    auto_fd folder_fd = output_path_open_folder(*path == '/' ? "/" : ".", error);
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    for (char **part = parts; folder_fd >= 0 && *part; part++) {
        if (!**part)
            continue;
        if (mkdirat(folder_fd, *part, S_IRWXU) == 0) {
            auto_fd made = openat(folder_fd, *part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
            output_give_to_caller(made);
        } else if (errno != EEXIST) {
            error_set_errno(error, "cannot create %s", path);
            return -1;
        }
        if (!descend(&folder_fd, *part, path, error))
            return -1;
    }
    return g_steal_fd(&folder_fd);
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

bool output_path_open_existing(int folder_fd, const char *path, int *fd, GError **error)
{
    const char *name = output_path_name(path);
    struct stat seen, opened;
    *fd = -1;
    if (fstatat(folder_fd, *name || !*path ? name : ".", &seen, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || fail_errno(error, "cannot write %s", path);
    const char *why = suspicion(folder_fd, &seen);
    if (why)
        return fail(error, STATUS_PERMISSION_DENIED, "cannot write %s: it is %s; remove it, or choose another name",
                    path, why);
    bool is_link = S_ISLNK(seen.st_mode);
    auto_fd found = openat(folder_fd, *name ? name : ".", O_WRONLY | O_CLOEXEC | O_NOCTTY | (is_link ? 0 : O_NOFOLLOW));
    if (found < 0 || fstat(found, &opened) != 0)
        return fail_errno(error, "cannot write %s", path);
    if (!is_link && (opened.st_ino != seen.st_ino || suspicion(folder_fd, &opened)))
        return fail(error, STATUS_ABORTED, "cannot write %s: it was replaced while snag opened it; try again", path);
    *fd = g_steal_fd(&found);
    return true;
}

int output_path_create(int folder_fd, const char *path, mode_t mode, GError **error)
{
    int fd = openat(folder_fd, output_path_name(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        error_set_errno(error, "cannot write %s", path);
    else
        output_give_to_caller(fd);
    return fd;
}
