#include "symbols/root.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

struct root {
    grefcount references;
    int fd;
    uint64_t mount, inode;
};

static GSList *roots;

static bool identify(int fd, const char *path, struct root *root)
{
    struct statx status;
    if (statx(fd, path, AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &status) != 0)
        return false;
    *root = (struct root){.mount = status.stx_mnt_id, .inode = status.stx_ino};
    return true;
}

static int differs(const void *left, const void *right)
{
    const struct root *a = left, *b = right;
    return a->mount != b->mount || a->inode != b->inode;
}

struct root *root_acquire(int fd)
{
    struct root wanted, own;
    if (fd < 0 || !identify(fd, "", &wanted) || (identify(AT_FDCWD, "/", &own) && !differs(&wanted, &own)))
        return NULL;
    GSList *known = g_slist_find_custom(roots, &wanted, differs);
    if (known) {
        struct root *root = known->data;
        g_ref_count_inc(&root->references);
        return root;
    }
    wanted.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    g_ref_count_init(&wanted.references);
    roots = g_slist_prepend(roots, g_memdup2(&wanted, sizeof wanted));
    return roots->data;
}

void root_release(struct root *root)
{
    if (!root || !g_ref_count_dec(&root->references))
        return;
    roots = g_slist_remove(roots, root);
    fd_clear(&root->fd);
    g_free(root);
}

int root_open_file(const struct root *root, const char *path)
{
    /* The target chooses these names, and merely opening a device or a FIFO can act or block. So look first. */
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = root ? RESOLVE_IN_ROOT : 0};
    auto_fd place = syscall(SYS_openat2, root ? root->fd : AT_FDCWD, path, &how, sizeof how);
    struct stat status;
    if (place < 0 || fstat(place, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return -1;
    g_autofree char *again = g_strdup_printf("/proc/self/fd/%d", place);
    return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}
