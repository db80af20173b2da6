#include "track/files.h"

#include <elf.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "symbols/archive.h"

/* A build runs the same compiler again and again, so a file outlasts its last process by this much. */
#define LINGER_NS (10 * NS_PER_SECOND)

struct file {
    struct binary *binary;
    char *identity;
    uint64_t used_ns;
};

struct files {
    GHashTable *by_identity; /* owns each struct file */
    GHashTable *by_mapping;  /* "DEVICE:INODE" as mappings give them, which stat() may not -> struct file */
    struct binary *vdso;
};

static void file_destroy(void *pointer)
{
    struct file *file = pointer;
    binary_unref(file->binary);
    g_free(file->identity);
    g_free(file);
}

struct files *files_create(void)
{
    struct files *files = g_new0(struct files, 1);
    files->by_identity = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, file_destroy);
    files->by_mapping = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return files;
}

void files_destroy(struct files *files)
{
    g_hash_table_unref(files->by_mapping);
    g_hash_table_unref(files->by_identity);
    g_clear_pointer(&files->vdso, binary_unref);
    g_free(files);
}

/* An ELF file's first page has its layout and, as a rule, its build id. */
static char *digest_of_start(int fd)
{
    uint8_t start[4096];
    ssize_t size = pread(fd, start, sizeof start, 0);
    return g_compute_checksum_for_data(G_CHECKSUM_SHA1, start, MAX(size, 0));
}

/*
 * The size and time tell a file that was rewritten in place. Each overlay mount shows the same lower file on another
 * device, and a uprobe goes on that lower file: taking them for two would count every call twice. The lower device is
 * not shown, so files of two such devices are told apart by when they were made and how they begin.
 */
static char *identity_of(int fd)
{
    struct statx file = {0};
    struct statfs filesystem;
    statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &file);
    bool is_overlay = fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
    g_autofree char *home =
        is_overlay ? digest_of_start(fd) : g_strdup_printf("%x:%x", file.stx_dev_major, file.stx_dev_minor);
    return g_strdup_printf("%s:%llx:%llx:%llx.%x:%llx.%x", home, file.stx_ino, file.stx_size, file.stx_mtime.tv_sec,
                           file.stx_mtime.tv_nsec, file.stx_btime.tv_sec, file.stx_btime.tv_nsec);
}

static bool is_unchanged(const struct file *file)
{
    g_autofree char *identity = identity_of(binary_fd(file->binary));
    return g_str_has_prefix(file->identity, identity) && file->identity[strlen(identity)] == ':';
}

/* Takes over `fd`. `member` may be NULL. */
static struct file *find_or_parse(struct files *files, int fd, const struct archive_member *member, const char *path,
                                  int root_fd, GError **error)
{
    g_autofree char *whole = identity_of(fd);
    g_autofree char *identity = g_strdup_printf("%s:%lx", whole, member ? member->start : 0);
    struct file *file = g_hash_table_lookup(files->by_identity, identity);
    if (file) {
        close(fd);
        return file;
    }
    g_autofree char *inner_path = member ? g_strconcat(path, "!/", member->name, NULL) : NULL;
    struct binary *binary = member ? binary_open_member(fd, member->start, member->size, inner_path, root_fd, error)
                                   : binary_open(fd, path, root_fd, error);
    if (!binary) {
        if (error)
            (*error)->code = STATUS_INVALID_ARGUMENT;
        return NULL;
    }
    file = g_new0(struct file, 1);
    file->binary = binary;
    file->identity = g_steal_pointer(&identity);
    g_hash_table_insert(files->by_identity, file->identity, file);
    return file;
}

static struct binary *use(struct file *file)
{
    if (!file)
        return NULL;
    file->used_ns = clock_now_ns();
    return binary_ref(file->binary);
}

static bool is_elf(int fd)
{
    char magic[SELFMAG];
    return pread(fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

struct binary *files_open_mapped(struct files *files, pid_t tid, int root_fd, const struct proc_mapping *mapping,
                                 GError **error)
{
    g_autofree char *key = g_strdup_printf("%lx:%lx", mapping->device, mapping->inode);
    struct file *file = g_hash_table_lookup(files->by_mapping, key);
    if (file && is_unchanged(file))
        return use(file);
    int fd = proc_open_mapped_file(tid, root_fd, mapping, error);
    struct archive_member member;
    bool is_member = fd >= 0 && mapping->offset && !is_elf(fd) && archive_find_member(fd, mapping->offset, &member);
    file = fd < 0 ? NULL : find_or_parse(files, fd, is_member ? &member : NULL, mapping->path, root_fd, error);
    if (file && !is_member)
        g_hash_table_insert(files->by_mapping, g_steal_pointer(&key), file);
    return use(file);
}

struct binary *files_open_path(struct files *files, const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, "cannot open %s", path);
        return NULL;
    }
    return use(find_or_parse(files, fd, NULL, path, -1, error));
}

struct binary *files_vdso(struct files *files)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (header && !files->vdso)
        files->vdso =
            binary_from_memory(header, header->e_shoff + header->e_shnum * header->e_shentsize, "[vdso]", NULL);
    return files->vdso;
}

const char *files_member_path(const struct binary *binary)
{
    return binary_fd(binary) >= 0 && !is_elf(binary_fd(binary)) ? strstr(binary_path(binary), "!/") : NULL;
}

static const char *inode_of(struct binary *binary)
{
    static const char key;
    char *inode = binary_attachment(binary, &key);
    if (inode)
        return inode;
    struct statx file = {0};
    statx(binary_fd(binary), "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &file);
    inode = g_strdup_printf("%x:%x:%llx:%llx.%x:%s", file.stx_dev_major, file.stx_dev_minor, file.stx_ino,
                            file.stx_btime.tv_sec, file.stx_btime.tv_nsec, files_member_path(binary) ?: "");
    binary_attach(binary, &key, inode, g_free);
    return inode;
}

bool files_are_one(struct binary *a, struct binary *b)
{
    return a == b || g_str_equal(inode_of(a), inode_of(b));
}

bool files_is_deleted(const struct binary *binary)
{
    struct stat status;
    return fstat(binary_fd(binary), &status) == 0 && !status.st_nlink;
}

static gboolean is_stale(void *key G_GNUC_UNUSED, void *value, void *now_ns)
{
    const struct file *file = value;
    return binary_is_unshared(file->binary) &&
           (file->used_ns + LINGER_NS < *(uint64_t *)now_ns || files_is_deleted(file->binary));
}

void files_sweep(struct files *files, uint64_t now_ns)
{
    g_hash_table_foreach_remove(files->by_mapping, is_stale, &now_ns);
    g_hash_table_foreach_remove(files->by_identity, is_stale, &now_ns);
}
