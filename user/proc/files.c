/* A target chooses what its paths lead to, so each is pinned with O_PATH and examined before it is really opened. */
#include "proc/proc.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "base/cleanup.h"

enum {
    PATH_SIZE = 80,
    RESOLVE_ATTEMPTS = 64, /* a rename or mount anywhere on the machine makes the kernel give up on a ".." */
};

static int pin_in_root(int root_fd, const char *path, bool follow_last_link)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (follow_last_link ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd, attempts = RESOLVE_ATTEMPTS;
    do
        fd = syscall(SYS_openat2, root_fd, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN && --attempts);
    return fd;
}

static long filesystem_of(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 ? filesystem.f_type : 0;
}

/* Files such as /proc/kmsg pass for regular, but reading them waits, or takes data from its owner. */
static bool is_kernel_interface(int fd)
{
    long type = filesystem_of(fd);
    return type == PROC_SUPER_MAGIC || type == SYSFS_MAGIC || type == DEBUGFS_MAGIC || type == TRACEFS_MAGIC;
}

static int open_pinned(int pinned, const char *path, GError **error)
{
    struct stat file;
    if (pinned < 0 || fstat(pinned, &file) < 0) {
        error_set_errno(error, "cannot open %s", path);
        return -1;
    }
    if (!S_ISREG(file.st_mode) || is_kernel_interface(pinned)) {
        error_set(error, STATUS_INVALID_ARGUMENT, "%s is %s", path,
                  S_ISLNK(file.st_mode) ? "a symbolic link, which is not followed" : "not a regular file");
        return -1;
    }
    char link[PATH_SIZE];
    g_snprintf(link, sizeof link, "/proc/self/fd/%d", pinned);
    /* Without O_NONBLOCK, whoever holds a lease on the file could keep us waiting. */
    int fd = open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        error_set_errno(error, "cannot open %s", path);
    return fd;
}

int proc_open_in_root(int root_fd, const char *path, bool follow_last_link, GError **error)
{
    auto_fd pinned = pin_in_root(root_fd, path, follow_last_link);
    return open_pinned(pinned, path, error);
}

static bool is_mapped_inode(int fd, const struct proc_mapping *mapping)
{
    struct stat file;
    if (fstat(fd, &file) < 0)
        return false;
    if (file.st_dev == mapping->device)
        return file.st_ino == mapping->inode;
    /* These show stat() a device of their own making, and overlayfs may put a layer's number in the inode's top. */
    long type = filesystem_of(fd);
    return (type == OVERLAYFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC) &&
           (uint32_t)file.st_ino == (uint32_t)mapping->inode;
}

/* After a copy-up, stat() and the mapping name different inodes for one file. Then only the path can tell. */
static bool is_mapped_overlay_path(int fd, const char *link, const struct proc_mapping *mapping)
{
    g_autofree char *path = filesystem_of(fd) == OVERLAYFS_SUPER_MAGIC ? g_file_read_link(link, NULL) : NULL;
    return g_strcmp0(path, mapping->path) == 0;
}

int proc_open_mapped_file(pid_t tid, int root_fd, const struct proc_mapping *mapping, GError **error)
{
    /* The range may hold another file by now, so even this way needs the check. */
    char link[PATH_SIZE];
    g_snprintf(link, sizeof link, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start, mapping->end);
    auto_fd mapped = open(link, O_PATH | O_CLOEXEC);
    if (mapped >= 0 && (is_mapped_inode(mapped, mapping) || is_mapped_overlay_path(mapped, link, mapping)))
        return open_pinned(mapped, mapping->path, error);

    auto_fd named = root_fd < 0 ? -1 : pin_in_root(root_fd, mapping->path, true);
    if (root_fd < 0 || (named >= 0 && !is_mapped_inode(named, mapping))) {
        error_set(error, STATUS_NOT_FOUND, "%s is no longer the file that process %d mapped", mapping->path, tid);
        return -1;
    }
    return open_pinned(named, mapping->path, error);
}
