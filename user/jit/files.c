#include "jit/files.h"

#include <string.h>
#include <sys/stat.h>

#include "proc/proc.h"

bool jit_file_check(int fd, const char *path, uid_t owner, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, STATUS_PERMISSION_DENIED, "%s is not a regular file", path);
    if (status.st_uid != owner && status.st_uid != 0)
        return fail(error, STATUS_PERMISSION_DENIED, "%s belongs to user %u, who is neither the target's nor root",
                    path, status.st_uid);
    if (status.st_uid != owner && status.st_nlink > 1)
        return fail(error, STATUS_PERMISSION_DENIED, "%s is a hard link to a file that is not the target's", path);
    return true;
}

int jit_file_open(int root_fd, const char *path, uid_t owner, GError **error)
{
    int fd = proc_open_in_root(root_fd, path, false, error);
    if (fd >= 0 && !jit_file_check(fd, path, owner, error))
        fd_clear(&fd);
    return fd;
}

pid_t jit_dump_pid_of_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash || !g_str_has_prefix(slash, "/jit-"))
        return 0;
    const char *number = slash + strlen("/jit-");
    size_t digits = strspn(number, "0123456789");
    return digits <= 9 && g_str_equal(number + digits, ".dump") ? (pid_t)g_ascii_strtoull(number, NULL, 10) : 0;
}
