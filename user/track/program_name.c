#include "track/program_name.h"

#include <elf.h>
#include <limits.h>
#include <sys/stat.h>

#include "proc/proc.h"
#include "proc/process_memory.h"

/* The path that was given to exec lies above the arguments, which many servers overwrite. */
static char *read_exec_path(pid_t tid)
{
    g_autofree char *file = g_strdup_printf("/proc/%d/auxv", tid);
    g_autofree Elf64_auxv_t *entries = NULL;
    size_t size = 0;
    g_file_get_contents(file, (char **)&entries, &size, NULL);
    for (size_t i = 0; i < size / sizeof *entries; i++) {
        if (entries[i].a_type != AT_EXECFN)
            continue;
        char path[PATH_MAX];
        struct process_memory process = process_memory_of(tid);
        return g_strndup(path, process.memory.read(&process.memory, entries[i].a_un.a_val, path, sizeof path));
    }
    return NULL;
}

static bool leads_to(int root_fd, const char *path, struct binary *program)
{
    auto_fd fd = proc_open_in_root(root_fd, path, true, NULL);
    struct stat found, wanted;
    return fstat(fd, &found) == 0 && fstat(binary_fd(program), &wanted) == 0 && found.st_ino == wanted.st_ino &&
           found.st_size == wanted.st_size;
}

char *program_name_by_link(pid_t tid, const char *comm, int root_fd, struct binary *program)
{
    /* An exec names the process after its path, so this spares nearly all of them the rest. */
    if (g_str_has_prefix(binary_name(program), comm) || !binary_is_program(program))
        return NULL;
    g_autofree char *path = read_exec_path(tid);
    if (!path || g_str_has_prefix(path, "/proc/") || g_str_has_prefix(path, "/dev/fd/"))
        return NULL;
    g_autofree char *name = g_path_get_basename(path), *cwd_link = g_strdup_printf("/proc/%d/cwd", tid);
    g_autofree char *cwd = g_path_is_absolute(path) ? g_strdup("/") : g_file_read_link(cwd_link, NULL);
    g_autofree char *whole = g_build_filename(cwd ?: "/", path, NULL), *home = g_path_get_dirname(binary_path(program));
    g_autofree char *beside = g_build_filename(home, name, NULL);
    /* For a script, the path is not the program's. */
    bool is_link = leads_to(root_fd, whole, program) || leads_to(root_fd, beside, program);
    return is_link && !g_str_has_prefix(binary_name(program), name) ? g_steal_pointer(&name) : NULL;
}
