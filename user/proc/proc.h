/*
 * What /proc says. Ids are those of snag's PID namespace. Any process may vanish between two calls, which is
 * STATUS_NOT_FOUND. Where a function takes a `tid`, any live thread will do: /proc/PID itself goes blank once
 * the main thread has exited.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct proc_status {
    pid_t pid; /* of the process */
    pid_t parent;
    pid_t inner_pid;                /* the process's id in its own PID namespace */
    uid_t uid;                      /* effective */
    uint64_t started_ns;            /* of the thread, on CLOCK_BOOTTIME, to a hundredth of a second */
    uint64_t stack_start, code_end; /* of the main thread and the program; 0 without the right to know */
    char state;                     /* R, S, D, T, t, Z */
    bool is_kernel_thread, is_exiting;
    uint64_t blocked_signals, caught_signals, ignored_signals; /* bit 0 is signal 1 */
    char comm[16];
};

bool proc_read_status(pid_t tid, struct proc_status *status, GError **error);

/* Of a variable that the process was started with; a new string, or NULL. */
char *proc_environment_value(pid_t tid, const char *name);

/* Its arguments as it shows them now, up to 4 KiB of them; a new array, which is empty if they cannot be read. */
GStrv proc_command_line(pid_t tid, bool *is_cut);

/* Whether the thread is gone, or on its way out. */
bool proc_has_ended(pid_t tid);

/* The id of the thread that traces it; 0 if there is none, if that is just coming or going, or if it has gone. */
pid_t proc_tracer_of(pid_t tid);
/* The status of that thread; false if there is none. */
bool proc_read_tracer_status(pid_t tid, struct proc_status *tracer);

/* Whether a line of a thread's status has that word. `label` starts with a newline. */
bool proc_status_has_word(pid_t tid, const char *label, const char *word);

/* Fails, with the remedy, if /proc is not that of snag's own PID namespace. */
bool proc_check_mount(GError **error);

/* New arrays of pid_t, rising. Threads that have exited are left out. */
GArray *proc_list_processes(GError **error);
GArray *proc_list_threads(pid_t pid, GError **error);

struct proc_thread {
    pid_t tid;
    char comm[16];
    bool is_exiting;
};

/* The same list, of struct proc_thread. */
GArray *proc_list_named_threads(pid_t pid, GError **error);

/* What the kernel appends to the path of a file that has none any more. */
#define PROC_DELETED_SUFFIX " (deleted)"

struct proc_mapping {
    uint64_t start, end, offset;
    dev_t device;
    uint64_t inode;
    bool is_readable, is_executable, is_shared;
    char *path; /* without " (deleted)"; empty for anonymous memory */
};

/* A new array of struct proc_mapping, which frees the paths. */
GArray *proc_read_mappings(pid_t tid, GError **error);

/* Whether a FUSE server stands behind the files of a device that the process has mounted. */
bool proc_is_fuse(pid_t tid, dev_t device);

/* A descriptor of the process's root directory, or -1. */
int proc_open_root(pid_t tid, GError **error);

/* Opens a regular file for reading, resolving the path as if `root_fd` were the root. Never blocks. Or -1. */
int proc_open_in_root(int root_fd, const char *path, bool follow_last_link, GError **error);

/*
 * Opens the very file behind a mapping, deleted or replaced since or not: through the process while it lives,
 * otherwise by its path under `root_fd` if that is still the same inode. Or -1.
 */
int proc_open_mapped_file(pid_t tid, int root_fd, const struct proc_mapping *mapping, GError **error);
