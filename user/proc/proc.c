#include "proc/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "proc/kernel_text.h"

enum {
    PATH_SIZE = 64,
    MAX_COMMAND_LINE = 4096,
    EXITING_FLAG = 0x00000004,       /* PF_EXITING */
    KERNEL_THREAD_FLAG = 0x00200000, /* PF_KTHREAD */
    FIELDS_FROM_STATE_TO_FLAGS = 6,
    FIELDS_FROM_FLAGS_TO_START = 13,
    FIELDS_FROM_START_TO_CODE_END = 5,
    TRACER_CONFIRMATIONS = 4,
};

static bool fail_for_process(pid_t tid, const char *path, GError **error)
{
    if (errno == ENOENT || errno == ESRCH)
        return fail(error, STATUS_NOT_FOUND, "there is no process %d; see what runs with snag ps", tid);
    if (errno == EACCES || errno == EPERM)
        return fail(error, STATUS_PERMISSION_DENIED, "not allowed to read %s; run snag as root", path);
    return fail_errno(error, "cannot read %s", path);
}

/* Through task/, since the files of a whole process visit every one of its threads. Any thread can stand for `pid`. */
static char *read_task_file(pid_t pid, pid_t tid, const char *name, GError **error)
{
    char path[PATH_SIZE];
    g_snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, tid, name);
    char *text = kernel_text_read(AT_FDCWD, path);
    if (!text)
        fail_for_process(tid, path, error);
    return text;
}

static char *read_thread_file(pid_t tid, const char *name, GError **error)
{
    return read_task_file(tid, tid, name, error);
}

/* The name is raw here, and may hold anything: it ends at the last parenthesis. */
static bool read_stat(pid_t pid, pid_t tid, struct proc_status *status, GError **error)
{
    g_autofree char *text = read_task_file(pid, tid, "stat", error);
    if (!text)
        return false;
    char *opening = strchr(text, '('), *closing = strrchr(text, ')');
    if (!opening || !closing || strlen(closing) < sizeof ") R")
        return fail(error, STATUS_NOT_FOUND, "process %d has ended", tid);
    *closing = '\0';
    g_strlcpy(status->comm, opening + 1, sizeof status->comm);
    status->state = closing[2];
    char *field = closing + 3;
    long long flags = 0;
    for (int i = 0; i < FIELDS_FROM_STATE_TO_FLAGS; i++)
        flags = strtoll(field, &field, 10);
    status->is_kernel_thread = flags & KERNEL_THREAD_FLAG;
    status->is_exiting = flags & EXITING_FLAG;
    long long ticks = 0;
    for (int i = 0; i < FIELDS_FROM_FLAGS_TO_START; i++)
        ticks = strtoll(field, &field, 10);
    status->started_ns = ticks * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
    for (int i = 0; i < FIELDS_FROM_START_TO_CODE_END; i++)
        status->code_end = strtoull(field, &field, 10);
    status->stack_start = strtoull(field, &field, 10);
    return true;
}

/* The number in a column of the line that starts with `label`, or the last one if there are fewer. Or 0. */
static uint64_t status_number(const char *text, const char *label, unsigned column, int base)
{
    char *at = strstr(text, label);
    if (!at)
        return 0;
    at += strlen(label);
    uint64_t number = strtoull(at, &at, base);
    for (; column && *at == '\t'; column--)
        number = strtoull(at + 1, &at, base);
    return number;
}

bool proc_status_has_word(pid_t tid, const char *label, const char *word)
{
    g_autofree char *text = read_thread_file(tid, "status", NULL);
    const char *line = text ? strstr(text, label) : NULL;
    return line && g_strstr_len(line, (gssize)strcspn(line + 1, "\n") + 1, word);
}

char *proc_environment_value(pid_t tid, const char *name)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/environ", tid), *prefix = g_strconcat(name, "=", NULL),
                    *all = NULL;
    size_t size = 0;
    g_file_get_contents(path, &all, &size, NULL);
    for (size_t at = 0; at < size; at += strlen(all + at) + 1) {
        if (g_str_has_prefix(all + at, prefix))
            return g_strdup(all + at + strlen(prefix));
    }
    return NULL;
}

GStrv proc_command_line(pid_t tid, bool *is_cut)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", tid);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    char bytes[MAX_COMMAND_LINE + 1];
    ssize_t size = fd < 0 ? 0 : read(fd, bytes, sizeof bytes);
    *is_cut = size > MAX_COMMAND_LINE;
    size = CLAMP(size, 0, MAX_COMMAND_LINE);
    /* A program that has set its title pads it with zeros. */
    while (size && !bytes[size - 1])
        size--;
    bytes[size] = '\0';
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (const char *word = bytes; word < bytes + size; word += strlen(word) + 1)
        g_strv_builder_add(words, word);
    return g_strv_builder_end(words);
}

bool proc_has_ended(pid_t tid)
{
    struct proc_status status;
    return !proc_read_status(tid, &status, NULL) || status.is_exiting;
}

static pid_t read_tracer(pid_t tid)
{
    g_autofree char *text = read_thread_file(tid, "status", NULL);
    return text ? (pid_t)status_number(text, "\nTracerPid:", 0, 10) : 0;
}

/*
 * Halfway through an attach or a detach, the kernel shows the thread's parent as its tracer. So a tracer counts only if
 * several readings agree. getpriority() is here only to wait for tasklist_lock, which is held during such a change.
 */
pid_t proc_tracer_of(pid_t tid)
{
    pid_t tracer = read_tracer(tid);
    for (int i = 0; tracer && i < TRACER_CONFIRMATIONS; i++) {
        getpriority(PRIO_PGRP, 0);
        if (read_tracer(tid) != tracer)
            return 0;
    }
    return tracer;
}

bool proc_read_tracer_status(pid_t tid, struct proc_status *tracer)
{
    pid_t tracer_tid = proc_tracer_of(tid);
    return tracer_tid && proc_read_status(tracer_tid, tracer, NULL);
}

bool proc_read_status(pid_t tid, struct proc_status *status, GError **error)
{
    g_autofree char *text = read_thread_file(tid, "status", error);
    if (!text)
        return false;
    *status = (struct proc_status){.pid = status_number(text, "\nTgid:", 0, 10),
                                   .parent = status_number(text, "\nPPid:", 0, 10),
                                   .inner_pid = status_number(text, "\nNStgid:", UINT_MAX, 10),
                                   .uid = status_number(text, "\nUid:", 1, 10),
                                   .blocked_signals = status_number(text, "\nSigBlk:", 0, 16),
                                   .ignored_signals = status_number(text, "\nSigIgn:", 0, 16),
                                   .caught_signals = status_number(text, "\nSigCgt:", 0, 16)};
    if (!status->pid)
        return fail(error, STATUS_NOT_FOUND, "process %d has ended", tid);
    return read_stat(tid, tid, status, error);
}

bool proc_check_mount(GError **error)
{
    /* The line has an id for each namespace from that of /proc down to ours. */
    g_autofree char *text = kernel_text_read(AT_FDCWD, "/proc/self/status");
    if (!text && errno != ENOENT)
        return fail_errno(error, "cannot read /proc/self/status");
    g_autofree char *alone = g_strdup_printf("\nNStgid:\t%d\n", getpid());
    if (!text || !strstr(text, alone))
        return fail(error, STATUS_FAILED_PRECONDITION,
                    "/proc does not show snag's own PID namespace; mount it there, as unshare --mount-proc does");
    return true;
}

/* The entries of a directory that are numbers, or NULL with errno set. */
static GArray *list_ids(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return NULL;
    GArray *ids = g_array_new(false, false, sizeof(pid_t));
    for (const struct dirent *entry; (entry = readdir(directory));) {
        pid_t id = strtol(entry->d_name, NULL, 10);
        if (id > 0)
            g_array_append_val(ids, id);
    }
    closedir(directory);
    ids_sort_unique(ids);
    return ids;
}

GArray *proc_list_processes(GError **error)
{
    GArray *pids = list_ids("/proc");
    if (!pids)
        error_set_errno(error, "cannot read /proc");
    return pids;
}

GArray *proc_list_named_threads(pid_t pid, GError **error)
{
    char path[PATH_SIZE];
    g_snprintf(path, sizeof path, "/proc/%d/task", pid);
    g_autoptr(GArray) tids = list_ids(path);
    if (!tids) {
        fail_for_process(pid, path, error);
        return NULL;
    }
    g_autoptr(GArray) threads = g_array_new(false, false, sizeof(struct proc_thread));
    for (unsigned i = 0; i < tids->len; i++) {
        struct proc_thread thread = {.tid = g_array_index(tids, pid_t, i)};
        struct proc_status status = {0};
        g_autoptr(GError) failure = NULL;
        if (!read_stat(pid, thread.tid, &status, &failure) && failure->code != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
        thread.is_exiting = status.is_exiting;
        g_strlcpy(thread.comm, status.comm, sizeof thread.comm);
        if (!failure && status.state != 'Z' && status.state != 'X')
            g_array_append_val(threads, thread);
    }
    return g_steal_pointer(&threads);
}

GArray *proc_list_threads(pid_t pid, GError **error)
{
    g_autoptr(GArray) threads = proc_list_named_threads(pid, error);
    if (!threads)
        return NULL;
    GArray *tids = g_array_sized_new(false, false, sizeof(pid_t), threads->len);
    for (unsigned i = 0; i < threads->len; i++)
        g_array_append_val(tids, g_array_index(threads, struct proc_thread, i).tid);
    return tids;
}

static char *mapping_path(const char *text)
{
    GString *path = g_string_new(text);
    if (g_str_has_suffix(text, PROC_DELETED_SUFFIX))
        g_string_truncate(path, path->len - strlen(PROC_DELETED_SUFFIX));
    g_string_replace(path, "\\012", "\n", 0);
    return g_string_free(path, false);
}

/* START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH */
static struct proc_mapping parse_mapping(char *at)
{
    struct proc_mapping mapping = {.start = strtoull(at, &at, 16)};
    mapping.end = strtoull(at + 1, &at, 16);
    mapping.is_readable = at[1] == 'r';
    mapping.is_executable = at[3] == 'x';
    mapping.is_shared = at[4] == 's';
    mapping.offset = strtoull(at + 5, &at, 16);
    unsigned major = strtoul(at, &at, 16);
    unsigned minor = strtoul(at + 1, &at, 16);
    mapping.device = makedev(major, minor);
    mapping.inode = strtoull(at, &at, 10);
    mapping.path = mapping_path(at + strspn(at, " "));
    return mapping;
}

static void mapping_deinit(void *mapping)
{
    g_free(((struct proc_mapping *)mapping)->path);
}

GArray *proc_read_mappings(pid_t tid, GError **error)
{
    g_autofree char *text = read_thread_file(tid, "maps", error);
    if (!text)
        return NULL;
    GArray *mappings = g_array_new(false, false, sizeof(struct proc_mapping));
    g_array_set_clear_func(mappings, mapping_deinit);
    for (char *rest = text, *line; (line = strtok_r(rest, "\n", &rest));) {
        struct proc_mapping mapping = parse_mapping(line);
        g_array_append_val(mappings, mapping);
    }
    return mappings;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS, where no field holds a space */
bool proc_is_fuse(pid_t tid, dev_t device)
{
    g_autofree char *text = read_thread_file(tid, "mountinfo", NULL);
    g_autofree char *number = g_strdup_printf("%u:%u", major(device), minor(device));
    for (char *rest = text, *line; text && (line = strtok_r(rest, "\n", &rest));) {
        g_auto(GStrv) fields = g_strsplit(line, " ", 4);
        if (g_strv_length(fields) == 4 && g_str_equal(fields[2], number))
            return strstr(fields[3], " - fuse");
    }
    return false;
}

int proc_open_root(pid_t tid, GError **error)
{
    char path[PATH_SIZE];
    g_snprintf(path, sizeof path, "/proc/%d/root", tid);
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        fail_for_process(tid, path, error);
    return fd;
}
