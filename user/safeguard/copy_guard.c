#include "safeguard/copy_guard.h"

#include <sys/stat.h>

#include "arch/copy_hooks.h"
#include "base/log.h"
#include "bpf/trap_marks.h"
#include "kernel/closer.h"
#include "kernel/map.h"
#include "safeguard/mender.h"

/* So few traps are lifted as quickly as the guard's own probes, and waiting for them would only delay snag's exit. */
enum {
    FEW_MARKS = 64
};

/* The marks of all traps. A binary can outlast the guard, so this is counted by reference. */
struct marks {
    struct trap_table *table;
    int map;             /* -1 once the guard has gone */
    GHashTable *users;   /* a mark -> how many entries of the table have it */
    GHashTable *lessons; /* a set */
};

struct copy_guard {
    struct kernel *kernel;
    struct uprobe_set *uprobes;
    struct marks *marks;
    struct mender *mender; /* NULL until there is a trap */
    GHashTable *hooks;     /* pid, or 0 for all -> (struct binary, with a reference -> struct uprobes, or NULL) */
    bool has_warned, outlasts_probes;
};

/* What has been learnt of one binary, which keeps it. */
struct lesson {
    struct marks *marks; /* with a reference */
    const struct binary *binary;
    uint64_t inode;
    GHashTable *traps; /* a set of the offsets that have had one */
    GArray *numbers;   /* of its entries in the table */
};

struct copy_guard *copy_guard_create(struct kernel *kernel, struct uprobe_set *uprobes, GError **error)
{
    struct trap_table *table = trap_table_create(error);
    if (!table)
        return NULL;
    struct copy_guard *guard = g_new(struct copy_guard, 1);
    *guard = (struct copy_guard){
        .kernel = kernel,
        .uprobes = uprobes,
        .marks = g_rc_box_new(struct marks),
        .hooks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref),
    };
    *guard->marks = (struct marks){table, kernel_map(kernel, "trap_marks"), g_hash_table_new(NULL, NULL),
                                   g_hash_table_new(NULL, NULL)};
    return guard;
}

static void marks_deinit(void *pointer)
{
    struct marks *marks = pointer;
    trap_table_destroy(marks->table);
    g_hash_table_unref(marks->users);
    g_hash_table_unref(marks->lessons);
}

void copy_guard_destroy(struct copy_guard *guard)
{
    guard->marks->map = -1;
    if (guard->outlasts_probes)
        closer_wait();
    g_hash_table_unref(guard->hooks);
    g_clear_pointer(&guard->mender, mender_stop);
    g_rc_box_release_full(guard->marks, marks_deinit);
    g_free(guard);
}

/* Returns how many users the mark then has. */
static unsigned count_user(struct marks *marks, uint64_t mark, int change)
{
    unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(marks->users, GSIZE_TO_POINTER(mark))) + change;
    if (count)
        g_hash_table_insert(marks->users, GSIZE_TO_POINTER(mark), GUINT_TO_POINTER(count));
    else
        g_hash_table_remove(marks->users, GSIZE_TO_POINTER(mark));
    return count;
}

static void unlearn(struct lesson *lesson)
{
    struct marks *marks = lesson->marks;
    g_autoptr(GArray) unused = g_array_new(false, false, sizeof(uint64_t));
    for (size_t i = 0; marks->map >= 0 && i < lesson->numbers->len; i++) {
        uint32_t number = g_array_index(lesson->numbers, uint32_t, i);
        uint64_t mark = trap_table_get(marks->table, number)->mark;
        trap_table_remove(marks->table, number);
        if (!count_user(marks, mark, -1))
            g_array_append_val(unused, mark);
    }
    if (unused->len)
        map_delete_all(marks->map, unused->data, unused->len);
    g_array_set_size(lesson->numbers, 0);
    g_hash_table_remove_all(lesson->traps);
}

/* Such a file is kept for a while in case it comes back, but has neither probes nor a target that maps it. */
static void unlearn_if_unused(void *lesson, void *value G_GNUC_UNUSED, void *user G_GNUC_UNUSED)
{
    if (binary_is_unshared(((struct lesson *)lesson)->binary))
        unlearn(lesson);
}

static void lesson_destroy(void *pointer)
{
    struct lesson *lesson = pointer;
    unlearn(lesson);
    g_hash_table_remove(lesson->marks->lessons, lesson);
    g_rc_box_release_full(lesson->marks, marks_deinit);
    g_hash_table_unref(lesson->traps);
    g_array_unref(lesson->numbers);
    g_free(lesson);
}

static struct lesson *lesson_of(struct copy_guard *guard, struct binary *binary)
{
    struct lesson *lesson = binary_attachment(binary, guard->marks);
    if (lesson)
        return lesson;
    struct stat file = {0};
    fstat(binary_fd(binary), &file);
    lesson = g_new(struct lesson, 1);
    *lesson = (struct lesson){g_rc_box_acquire(guard->marks), binary, file.st_ino, g_hash_table_new(NULL, NULL),
                              g_array_new(false, false, sizeof(uint32_t))};
    g_hash_table_add(guard->marks->lessons, lesson);
    binary_attach(binary, guard->marks, lesson, lesson_destroy);
    return lesson;
}

/* Fails with errno. */
static bool add_entries(struct lesson *lesson, const GArray *entries)
{
    g_autofree uint64_t *marks = g_new(uint64_t, entries->len);
    g_autofree uint64_t *inodes = g_new(uint64_t, entries->len);
    uint32_t count = 0;
    for (; count < entries->len; count++) {
        const struct trap_entry *entry = &g_array_index(entries, struct trap_entry, count);
        uint32_t number = trap_table_add(lesson->marks->table, entry);
        if (!number)
            break;
        g_array_append_val(lesson->numbers, number);
        count_user(lesson->marks, entry->mark, 1);
        marks[count] = entry->mark;
        inodes[count] = lesson->inode;
    }
    errno = ENOSPC;
    return map_put_all(lesson->marks->map, marks, inodes, count) && count == entries->len;
}

/* A new set: the traps that are new, and those in whose surroundings they lie. */
static GHashTable *add_traps(GHashTable *traps, const struct uprobes_request *request)
{
    GHashTable *changed = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < request->count; i++) {
        uint64_t offset = request->points[i].offset;
        if (!g_hash_table_add(traps, GSIZE_TO_POINTER(offset)))
            continue;
        for (uint64_t near = offset - MIN(offset, TRAP_EDGE_BYTES); near <= offset + TRAP_EDGE_BYTES; near++) {
            if (g_hash_table_contains(traps, GSIZE_TO_POINTER(near)))
                g_hash_table_add(changed, GSIZE_TO_POINTER(near));
        }
    }
    return changed;
}

static void learn_traps(struct copy_guard *guard, const struct uprobes_request *request)
{
    if (trap_table_size(guard->marks->table) > MAX_TRAP_MARKS / 4)
        g_hash_table_foreach(guard->marks->lessons, unlearn_if_unused, NULL);
    struct lesson *lesson = lesson_of(guard, request->binary);
    g_autoptr(GHashTable) changed = add_traps(lesson->traps, request);
    g_autoptr(GList) offsets = g_hash_table_get_keys(changed);
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct trap_entry));
    for (GList *link = offsets; link; link = link->next)
        trap_describe(binary_fd(request->binary), GPOINTER_TO_SIZE(link->data), lesson->traps, entries);
    if (!entries->len)
        return;
    g_autoptr(GError) error = NULL;
    if (!add_entries(lesson, entries))
        error_set_errno(&error, "cannot note the traps");
    else if (!guard->mender)
        guard->mender = mender_start(guard->kernel, guard->marks->table, &error);
    if (error)
        log_warning_once(&guard->has_warned, "a target that copies its code is not safe from all the probes: %s",
                         error->message);
    kernel_state(guard->kernel)->trap_generation++;
}

static struct uprobes *attach_hooks(struct copy_guard *guard, pid_t pid, struct binary *binary)
{
    g_autoptr(GArray) sites = copy_hooks_find(binary, pid == 0);
    if (!sites->len)
        return NULL;
    g_autofree struct uprobe_point *points = g_new(struct uprobe_point, sites->len);
    for (size_t i = 0; i < sites->len; i++) {
        const struct copy_hook_site *site = &g_array_index(sites, struct copy_hook_site, i);
        points[i] = (struct uprobe_point){.offset = site->offset, .cookie = site->hook};
    }
    struct uprobes_request request = {binary, points, sites->len, PROGRAM_COPY_GUARD, .pid = pid};
    g_autoptr(GError) error = NULL;
    learn_traps(guard, &request);
    struct uprobes *hooks = uprobes_attach(guard->uprobes, &request, &error);
    if (error && error->code != STATUS_NOT_FOUND)
        log_warning_once(&guard->has_warned, "a target that copies its code is not safe from the probes: %s",
                         error->message);
    return hooks;
}

static void detach_hooks(void *hooks)
{
    if (hooks)
        uprobes_detach(hooks);
}

void copy_guard_cover(struct copy_guard *guard, pid_t pid, struct binary *binary)
{
    GHashTable *hooks = g_hash_table_lookup(guard->hooks, GINT_TO_POINTER(pid));
    if (!hooks) {
        hooks = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)binary_unref, detach_hooks);
        g_hash_table_insert(guard->hooks, GINT_TO_POINTER(pid), hooks);
    }
    if (!g_hash_table_contains(hooks, binary))
        g_hash_table_insert(hooks, binary_ref(binary), attach_hooks(guard, pid, binary));
}

void copy_guard_learn(struct copy_guard *guard, const struct uprobes_request *request)
{
    learn_traps(guard, request);
    if (!request->pid)
        copy_guard_cover(guard, 0, request->binary);
}

void copy_guard_outlast_probes(struct copy_guard *guard)
{
    guard->outlasts_probes |= trap_table_size(guard->marks->table) > FEW_MARKS;
}

void copy_guard_uncover(struct copy_guard *guard, pid_t pid, struct binary *binary)
{
    GHashTable *hooks = g_hash_table_lookup(guard->hooks, GINT_TO_POINTER(pid));
    if (hooks && !guard->outlasts_probes)
        g_hash_table_remove(hooks, binary);
}

void copy_guard_forget_process(struct copy_guard *guard, pid_t pid)
{
    if (!guard->outlasts_probes)
        g_hash_table_remove(guard->hooks, GINT_TO_POINTER(pid));
}
