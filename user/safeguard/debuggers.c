#include "safeguard/debuggers.h"

#include <sys/stat.h>

#include "arch/machine.h"
#include "base/clock.h"
#include "base/log.h"
#include "proc/proc.h"

/* A look at many processes is followed by a rest of this many times its length. */
enum {
    REST_FACTOR = 100
};

struct debugged {
    struct proc_status debugger;
    GHashTable *inodes; /* a set, of the files whose code it has mapped */
    bool is_translator, is_counted;
};

struct debuggers {
    GMutex lock;
    GHashTable *watched;  /* a set of pids */
    GHashTable *debugged; /* pid -> struct debugged */
    __u64 *gap_count;
    bool has_uprobes_for_everyone;
    uint64_t next_poll_ns, next_survey_ns; /* of the watched; of all */
};

static void debugged_destroy(void *pointer)
{
    struct debugged *debugged = pointer;
    g_hash_table_unref(debugged->inodes);
    g_free(debugged);
}

struct debuggers *debuggers_create(__u64 *gap_count)
{
    struct debuggers *debuggers = g_new0(struct debuggers, 1);
    g_mutex_init(&debuggers->lock);
    debuggers->watched = g_hash_table_new(NULL, NULL);
    debuggers->debugged = g_hash_table_new_full(NULL, NULL, NULL, debugged_destroy);
    debuggers->gap_count = gap_count;
    return debuggers;
}

void debuggers_destroy(struct debuggers *debuggers)
{
    g_hash_table_unref(debuggers->watched);
    g_hash_table_unref(debuggers->debugged);
    g_mutex_clear(&debuggers->lock);
    g_free(debuggers);
}

void debuggers_watch(struct debuggers *debuggers, pid_t pid)
{
    LOCK_SCOPE(&debuggers->lock);
    g_hash_table_add(debuggers->watched, GINT_TO_POINTER(pid));
}

void debuggers_forget(struct debuggers *debuggers, pid_t pid)
{
    LOCK_SCOPE(&debuggers->lock);
    g_hash_table_remove(debuggers->watched, GINT_TO_POINTER(pid));
}

static bool find_debugger(pid_t pid, struct proc_status *debugger)
{
    static const char *const never_write_code[] = {"snag-tracer", "strace", "eu-stack", "py-spy", NULL};
    return proc_read_tracer_status(pid, debugger) && !g_strv_contains(never_write_code, debugger->comm);
}

static bool find_translator(pid_t pid, struct proc_status *translator)
{
    g_autofree char *link = g_strdup_printf("/proc/%d/exe", pid);
    g_autofree char *program = g_file_read_link(link, NULL);
    for (const char *const *glob = machine_translators; program && *glob; glob++) {
        if (g_pattern_match_simple(*glob, program))
            return proc_read_status(pid, translator, NULL);
    }
    return false;
}

/* A translator need not map the code as executable. */
static GHashTable *inodes_of_code(pid_t pid, bool is_translated)
{
    GHashTable *inodes = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) mappings = proc_read_mappings(pid, NULL);
    for (size_t i = 0; mappings && i < mappings->len; i++) {
        const struct proc_mapping *mapping = &g_array_index(mappings, struct proc_mapping, i);
        if ((mapping->is_executable || is_translated) && mapping->inode)
            g_hash_table_add(inodes, GSIZE_TO_POINTER(mapping->inode));
    }
    return inodes;
}

/* A debugger or a translator may be there before the files are mapped. Returns whether their number has changed. */
static bool follow_files(struct debugged *debugged, pid_t pid)
{
    g_autoptr(GHashTable) before = debugged->inodes;
    debugged->inodes = inodes_of_code(pid, debugged->is_translator);
    return g_hash_table_size(debugged->inodes) != g_hash_table_size(before);
}

/* With the lock held. Returns whether a debugger has come or gone. */
static bool look_at(struct debuggers *debuggers, pid_t pid)
{
    struct debugged now = {0};
    struct debugged *before = g_hash_table_lookup(debuggers->debugged, GINT_TO_POINTER(pid));
    now.is_translator = find_translator(pid, &now.debugger);
    bool is_debugged = now.is_translator || find_debugger(pid, &now.debugger);
    if (is_debugged == (before != NULL))
        return before && debuggers->has_uprobes_for_everyone && follow_files(before, pid);
    if (is_debugged) {
        now.inodes = inodes_of_code(pid, now.is_translator);
        g_hash_table_insert(debuggers->debugged, GINT_TO_POINTER(pid), g_memdup2(&now, sizeof now));
        return true;
    }
    if (before->is_counted && !before->is_translator)
        log_note("%s has left process %d, and the probes are back", before->debugger.comm, pid);
    g_hash_table_remove(debuggers->debugged, GINT_TO_POINTER(pid));
    return true;
}

bool debuggers_look_at(struct debuggers *debuggers, pid_t pid)
{
    LOCK_SCOPE(&debuggers->lock);
    return look_at(debuggers, pid);
}

static void add_key(void *pid, void *value G_GNUC_UNUSED, void *pids)
{
    g_array_append_vals(pids, &(pid_t){GPOINTER_TO_INT(pid)}, 1);
}

/* One that is being debugged is looked at until that has ended, for the uprobes to be put back. */
static GArray *list_watched(struct debuggers *debuggers)
{
    LOCK_SCOPE(&debuggers->lock);
    GArray *pids = g_array_new(false, false, sizeof(pid_t));
    g_hash_table_foreach(debuggers->watched, add_key, pids);
    g_hash_table_foreach(debuggers->debugged, add_key, pids);
    return pids;
}

static GArray *list_all(struct debuggers *debuggers)
{
    LOCK_SCOPE(&debuggers->lock);
    return debuggers->has_uprobes_for_everyone ? proc_list_processes(NULL) : NULL;
}

static bool look_if_rested(struct debuggers *debuggers, GArray *(*list)(struct debuggers *), uint64_t *rested_ns)
{
    uint64_t start_ns = clock_now_ns(), cpu_before_ns = clock_thread_cpu_ns();
    if (start_ns < *rested_ns)
        return false;
    g_autoptr(GArray) pids = list(debuggers);
    bool has_changed = false;
    for (size_t i = 0; pids && i < pids->len; i++)
        has_changed |= debuggers_look_at(debuggers, g_array_index(pids, pid_t, i));
    *rested_ns = start_ns + (has_changed ? 0 : (clock_thread_cpu_ns() - cpu_before_ns) * REST_FACTOR);
    return has_changed;
}

bool debuggers_poll(struct debuggers *debuggers)
{
    bool has_changed = look_if_rested(debuggers, list_watched, &debuggers->next_poll_ns);
    return look_if_rested(debuggers, list_all, &debuggers->next_survey_ns) || has_changed;
}

static void count_gap(struct debuggers *debuggers, pid_t pid, struct debugged *debugged)
{
    if (debugged->is_counted)
        return;
    debugged->is_counted = true;
    __atomic_add_fetch(debuggers->gap_count, 1, __ATOMIC_RELAXED);
    if (debugged->is_translator)
        log_warning("process %d runs under valgrind or another translator, and would die of a probe; the probes are "
                    "lifted, and calls are missed",
                    pid);
    else
        log_warning("%s (pid %d) is debugging process %d; the probes are lifted until it leaves, and calls are missed",
                    debugged->debugger.comm, debugged->debugger.pid, pid);
}

static bool allow_for_everyone(struct debuggers *debuggers, const struct binary *binary)
{
    g_autoptr(GArray) pids = debuggers->has_uprobes_for_everyone ? NULL : proc_list_processes(NULL);
    debuggers->has_uprobes_for_everyone = true;
    for (size_t i = 0; pids && i < pids->len; i++)
        look_at(debuggers, g_array_index(pids, pid_t, i));
    struct stat file = {0};
    fstat(binary_fd(binary), &file);
    bool is_allowed = true;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, debuggers->debugged);
    for (void *pid, *value; g_hash_table_iter_next(&processes, &pid, &value);) {
        struct debugged *debugged = value;
        if (g_hash_table_contains(debugged->inodes, GSIZE_TO_POINTER(file.st_ino))) {
            count_gap(debuggers, GPOINTER_TO_INT(pid), debugged);
            is_allowed = false;
        }
    }
    return is_allowed;
}

bool debuggers_allow(struct debuggers *debuggers, const struct uprobes_request *request)
{
    LOCK_SCOPE(&debuggers->lock);
    if (!request->pid)
        return allow_for_everyone(debuggers, request->binary);
    if (g_hash_table_add(debuggers->watched, GINT_TO_POINTER(request->pid)))
        look_at(debuggers, request->pid);
    struct debugged *debugged = g_hash_table_lookup(debuggers->debugged, GINT_TO_POINTER(request->pid));
    /* Only a user's probe leaves a gap: snag's own uprobes count no calls. */
    if (debugged && request->probe_index)
        count_gap(debuggers, request->pid, debugged);
    return !debugged;
}
