#include "proc/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "proc/kernel_text.h"
#include "proc/proc.h"

enum {
    MOUNTINFO_ROOT = 3,
    MOUNTINFO_MOUNT_POINT = 4,
    KERNFS_HANDLE_TYPE = 0xfe, /* FILEID_KERNFS */
};

struct cgroups {
    char *mount_point;
    char *root; /* the cgroup that is mounted there; in a container it need not be "/" */
    int fd;
};

/* What follows `directory` in `path`, without a leading slash. NULL if the path is not inside it. */
static const char *path_below(const char *path, const char *directory)
{
    size_t length = g_str_equal(directory, "/") ? 0 : strlen(directory);
    if (strncmp(path, directory, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

/* Takes the mount on this line if it shows more of the hierarchy than the best so far. */
static void consider_mount(struct cgroups *best, const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, " ", 0);
    g_autofree char *root = g_strcompress(fields[MOUNTINFO_ROOT]);
    g_autofree char *mount_point = g_strcompress(fields[MOUNTINFO_MOUNT_POINT]);
    /* A root above our cgroup namespace hides the names that lead down to it. */
    if (path_below(root, "/..") || (best->root && strlen(root) >= strlen(best->root)))
        return;
    int fd = open(mount_point, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || faccessat(fd, "cgroup.controllers", F_OK, 0) < 0) {
        fd_clear(&fd); /* another mount covers it */
        return;
    }
    fd_clear(&best->fd);
    g_free(best->root);
    g_free(best->mount_point);
    *best = (struct cgroups){g_steal_pointer(&mount_point), g_steal_pointer(&root), fd};
}

struct cgroups *cgroups_open(GError **error)
{
    g_autofree char *mounts = kernel_text_read(AT_FDCWD, "/proc/self/mountinfo");
    if (!mounts) {
        error_set_errno(error, "cannot read /proc/self/mountinfo");
        return NULL;
    }
    struct cgroups best = {.fd = -1};
    for (char *rest = mounts, *line; (line = strtok_r(rest, "\n", &rest));)
        if (strstr(line, " - cgroup2 "))
            consider_mount(&best, line);
    if (best.fd < 0) {
        error_set(error, STATUS_UNAVAILABLE, "cgroup v2 is not mounted here; mount it: mount -t cgroup2 none FOLDER");
        return NULL;
    }
    return g_memdup2(&best, sizeof best);
}

void cgroups_destroy(struct cgroups *cgroups)
{
    if (!cgroups)
        return;
    close(cgroups->fd);
    g_free(cgroups->root);
    g_free(cgroups->mount_point);
    g_free(cgroups);
}

static char *path_of_directory(const struct cgroups *cgroups, const char *directory)
{
    const char *below = directory ? path_below(directory, cgroups->mount_point) : NULL;
    return below ? g_build_filename(cgroups->root, below, NULL) : NULL;
}

static int open_directory(struct cgroups *cgroups, const char *path, GError **error)
{
    const char *below = path_below(path, "/..") ? NULL : path_below(path, cgroups->root);
    int fd = below ? openat(cgroups->fd, *below ? below : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (!below || (fd < 0 && (errno == ENOENT || errno == ENOTDIR)))
        error_set(error, STATUS_NOT_FOUND, "there is no cgroup %s; they are the folders of %s", path,
                  cgroups->mount_point);
    else if (fd < 0)
        error_set_errno(error, "cannot open cgroup %s", path);
    return fd;
}

char *cgroups_resolve(struct cgroups *cgroups, const char *typed, GError **error)
{
    if (!*typed) {
        error_set(error, STATUS_INVALID_ARGUMENT, "the cgroup's path is empty; the topmost one is /");
        return NULL;
    }
    g_autofree char *directory = realpath(typed, NULL);
    g_autofree char *path = path_of_directory(cgroups, directory);
    if (!path) {
        g_autofree char *absolute = g_build_filename("/", typed + strspn(typed, "/"), NULL);
        path = g_canonicalize_filename(absolute, "/");
    }
    auto_fd fd = open_directory(cgroups, path, error);
    return fd < 0 ? NULL : g_steal_pointer(&path);
}

uint64_t cgroups_id_of_path(struct cgroups *cgroups, const char *path)
{
    struct stat directory;
    auto_fd fd = open_directory(cgroups, path, NULL);
    return fd >= 0 && fstat(fd, &directory) == 0 ? directory.st_ino : 0;
}

char *cgroups_path_of_id(struct cgroups *cgroups, uint64_t id)
{
    g_autofree struct file_handle *handle = g_malloc(sizeof *handle + sizeof id);
    handle->handle_bytes = sizeof id;
    handle->handle_type = KERNFS_HANDLE_TYPE;
    memcpy(handle->f_handle, &id, sizeof id);
    auto_fd fd = open_by_handle_at(cgroups->fd, handle, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *directory = g_file_read_link(link, NULL);
    g_autofree char *path = path_of_directory(cgroups, directory);
    /* The link has a text even for a cgroup that is removed, or outside the mount. */
    return path && cgroups_id_of_path(cgroups, path) == id ? g_steal_pointer(&path) : NULL;
}

char *cgroups_path_of_process(pid_t pid)
{
    g_autofree char *file = g_strdup_printf("/proc/%d/cgroup", pid);
    g_autofree char *text = kernel_text_read(AT_FDCWD, file);
    for (char *rest = text, *line; text && (line = strtok_r(rest, "\n", &rest));)
        if (g_str_has_prefix(line, "0::/") && !path_below(line + strlen("0::"), "/.."))
            return g_strdup(line + strlen("0::"));
    return NULL;
}

static bool collect_members(int directory_fd, GArray *pids)
{
    g_autofree char *text = kernel_text_read(directory_fd, "cgroup.procs");
    bool is_threaded = !text && errno == EOPNOTSUPP;
    if (is_threaded)
        text = kernel_text_read(directory_fd, "cgroup.threads");
    if (!text)
        return errno == ENOENT || errno == ENODEV; /* removed meanwhile */
    for (char *rest = text, *line; (line = strtok_r(rest, "\n", &rest));) {
        /* Members outside our PID namespace are listed as 0. */
        struct proc_status status = {.pid = strtol(line, NULL, 10)};
        if (status.pid > 0 && (!is_threaded || proc_read_status(status.pid, &status, NULL)))
            g_array_append_val(pids, status.pid);
    }
    return true;
}

static bool collect_tree(int parent_fd, const char *name, GArray *pids)
{
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory) {
        fd_clear(&fd);
        return errno == ENOENT;
    }
    bool ok = collect_members(fd, pids);
    for (const struct dirent *entry; ok && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && !g_str_equal(entry->d_name, ".") && !g_str_equal(entry->d_name, ".."))
            ok = collect_tree(fd, entry->d_name, pids);
    closedir(directory);
    return ok;
}

GArray *cgroups_list_processes(struct cgroups *cgroups, const char *path, GError **error)
{
    auto_fd fd = open_directory(cgroups, path, error);
    if (fd < 0)
        return NULL;
    g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
    if (!collect_tree(fd, ".", pids)) {
        error_set_errno(error, "cannot list the processes of cgroup %s", path);
        return NULL;
    }
    ids_sort_unique(pids);
    return g_steal_pointer(&pids);
}
