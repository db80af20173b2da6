#include "cli/target_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "proc/cgroup.h"
#include "proc/proc.h"
#include "track/program_name.h"

static const char link_name_key;

const char *target_file_link_name(const struct binary *binary)
{
    return binary_attachment(binary, &link_name_key);
}

struct binary *target_file_open(const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(error, STATUS_INVALID_ARGUMENT, "%s is not a regular file: name a program or a library", path);
        return NULL;
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        error_set_errno(error, "cannot open %s", path);
        return NULL;
    }
    g_autofree char *real_path = realpath(path, NULL);
    return binary_open(fd, real_path ?: path, -1, error);
}

static bool add_path(GPtrArray *files, const char *path, GError **error)
{
    struct binary *binary = target_file_open(path, error);
    if (binary)
        g_ptr_array_add(files, binary);
    return binary != NULL;
}

/* Asks snag's own loader, and not the one that the program names, which could be anything. */
static bool add_libraries(GPtrArray *files, const char *program, GError **error)
{
    auto_ptr(binary) self = target_file_open("/proc/self/exe", error);
    if (!self)
        return false;
    char *argv[] = {(char *)binary_interpreter(self), "--list", (char *)program, NULL};
    g_autofree char *listing = NULL, *complaint = NULL;
    if (!g_spawn_sync(NULL, argv, NULL, G_SPAWN_DEFAULT, NULL, NULL, &listing, &complaint, NULL, error))
        return false;
    if (*g_strstrip(complaint))
        log_warning("some libraries are not listed: %s", complaint);
    g_auto(GStrv) lines = g_strsplit(listing, "\n", -1);
    for (char **line = lines; *line; line++) {
        char *arrow = strstr(*line, " => "), *address = g_strrstr(*line, " (0x");
        char *path = arrow ? arrow + strlen(" => ") : *line + strspn(*line, "\t");
        if (!address)
            continue;
        *address = '\0';
        if ((arrow || strchr(path, '/')) && !add_path(files, path, error))
            return false;
    }
    return true;
}

static bool add_command(GPtrArray *files, const char *name, GError **error)
{
    g_autofree char *program = g_find_program_in_path(name);
    if (!program)
        return fail(error, STATUS_NOT_FOUND, "cannot find the command %s: check its name and PATH", name);
    if (!add_path(files, program, error))
        return false;
    struct binary *binary = files->pdata[0];
    g_autofree char *link_name = g_path_get_basename(program);
    if (!g_str_has_prefix(binary_name(binary), link_name))
        binary_attach(binary, &link_name_key, g_steal_pointer(&link_name), g_free);
    return !binary_interpreter(binary) || add_libraries(files, binary_path(binary), error);
}

static bool add_process(GPtrArray *files, GHashTable *seen, pid_t id, GError **error)
{
    struct proc_status status;
    if (!proc_read_status(id, &status, error))
        return false;
    g_autoptr(GArray) threads = proc_list_threads(status.pid, error);
    if (!threads)
        return false;
    pid_t tid = threads->len ? g_array_index(threads, pid_t, 0) : id;
    g_autoptr(GArray) mappings = proc_read_mappings(tid, error);
    auto_fd root_fd = mappings ? proc_open_root(tid, error) : -1;
    if (root_fd < 0)
        return false;
    for (unsigned i = 0; i < mappings->len; i++) {
        const struct proc_mapping *mapping = &g_array_index(mappings, struct proc_mapping, i);
        if (!mapping->is_executable || !mapping->inode ||
            !g_hash_table_add(seen, g_strdup_printf("%jx:%jx", (uintmax_t)mapping->device, (uintmax_t)mapping->inode)))
            continue;
        g_autoptr(GError) problem = NULL;
        int fd = proc_open_mapped_file(tid, root_fd, mapping, &problem);
        struct binary *binary = fd < 0 ? NULL : binary_open(fd, mapping->path, root_fd, &problem);
        if (!binary) {
            log_warning("%s", problem->message);
            continue;
        }
        binary_attach(binary, &link_name_key, program_name_by_link(tid, status.comm, root_fd, binary), g_free);
        g_ptr_array_add(files, binary);
    }
    return true;
}

static GArray *processes_in_cgroups(const GPtrArray *paths, GError **error)
{
    struct cgroups *cgroups = cgroups_open(error);
    if (!cgroups)
        return NULL;
    GArray *all = g_array_new(false, false, sizeof(pid_t));
    for (unsigned i = 0; i < paths->len && all; i++) {
        g_autofree char *path = cgroups_resolve(cgroups, paths->pdata[i], error);
        g_autoptr(GArray) pids = path ? cgroups_list_processes(cgroups, path, error) : NULL;
        if (pids)
            g_array_append_vals(all, pids->data, pids->len);
        else
            g_clear_pointer(&all, g_array_unref);
    }
    cgroups_destroy(cgroups);
    return all;
}

static bool add_named(GPtrArray *files, GHashTable *seen, const GArray *ids, GError **error)
{
    for (unsigned i = 0; ids && i < ids->len; i++) {
        if (!add_process(files, seen, g_array_index(ids, pid_t, i), error))
            return false;
    }
    return true;
}

/* Processes that were not named one by one may end meanwhile. */
static bool add_found(GPtrArray *files, GHashTable *seen, const struct target *target, GError **error)
{
    g_autoptr(GArray) pids = target->all ? proc_list_processes(error) : processes_in_cgroups(target->cgroups, error);
    for (unsigned i = 0; pids && i < pids->len; i++) {
        g_autoptr(GError) problem = NULL;
        pid_t pid = g_array_index(pids, pid_t, i);
        if (pid != getpid() && !add_process(files, seen, pid, &problem) && problem->code != STATUS_NOT_FOUND)
            log_warning("%s", problem->message);
    }
    return pids != NULL;
}

GPtrArray *target_files(const struct target *target, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func((GDestroyNotify)binary_unref);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (target->command && !add_command(files, target->command[0], error))
        return NULL;
    if (!add_named(files, seen, target->pids, error) || !add_named(files, seen, target->tids, error))
        return NULL;
    if ((target->all || target->cgroups) && !add_found(files, seen, target, error))
        return NULL;
    return g_steal_pointer(&files);
}
