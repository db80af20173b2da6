#include "engine/copy_guard.h"

#include <bpf/bpf.h>
#include <sys/stat.h>

#include "arch/copy_hooks.h"
#include "base/log.h"

enum {
    /* Surroundings that are mostly padding would match too much. */
    MIN_TELLING_BYTES = 6,
    NOP_BYTE = 0x90,
};

struct copy_guard {
    struct programs *programs;
    struct uprobe_set *uprobes;
    GHashTable *traps; /* struct binary, with a reference -> a set of the offsets that have had a trap */
    GHashTable *hooks; /* pid, or 0 for all -> (struct binary, with a reference -> struct uprobes, or NULL) */
    bool has_warned;
};

/* Entries for the `trap_origins` map. */
struct lesson {
    struct binary *binary;
    uint64_t inode;
    GHashTable *traps;
    GArray *keys, *values;
};

struct copy_guard *copy_guard_create(struct programs *programs, struct uprobe_set *uprobes)
{
    struct copy_guard *guard = g_new(struct copy_guard, 1);
    *guard = (struct copy_guard){
        .programs = programs,
        .uprobes = uprobes,
        .traps = g_hash_table_new_full(NULL, NULL, (GDestroyNotify)binary_unref, (GDestroyNotify)g_hash_table_unref),
        .hooks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref),
    };
    return guard;
}

void copy_guard_destroy(struct copy_guard *guard)
{
    g_hash_table_unref(guard->hooks);
    g_hash_table_unref(guard->traps);
    g_free(guard);
}

static bool is_telling(const struct trap_surroundings *key)
{
    size_t count = 0;
    for (size_t i = 0; i < TRAP_SURROUNDINGS_BYTES; i++)
        count += key->bytes[i] && key->bytes[i] != BREAKPOINT_BYTE && key->bytes[i] != NOP_BYTE;
    return count >= MIN_TELLING_BYTES;
}

static void add_entry(struct lesson *lesson, const struct trap_surroundings *key, struct trap_origin origin)
{
    if (!is_telling(key))
        return;
    g_array_append_vals(lesson->keys, key, 1);
    g_array_append_val(lesson->values, origin);
}

/* Traps nearby come and go, so the surroundings are learnt with them and without. */
static void describe_side(struct lesson *lesson, uint64_t offset, uint32_t side)
{
    struct trap_surroundings key = {.side = side};
    uint64_t start = offset - side;
    if (pread(binary_fd(lesson->binary), key.bytes, sizeof key.bytes, (off_t)start) != sizeof key.bytes)
        return;
    struct trap_origin origin = {lesson->inode, key.bytes[side]};
    key.bytes[side] = BREAKPOINT_BYTE;
    add_entry(lesson, &key, origin);
    bool has_neighbours = false;
    for (size_t i = 0; i < TRAP_SURROUNDINGS_BYTES; i++) {
        if (i != side && g_hash_table_contains(lesson->traps, GSIZE_TO_POINTER(start + i))) {
            key.bytes[i] = BREAKPOINT_BYTE;
            has_neighbours = true;
        }
    }
    if (has_neighbours)
        add_entry(lesson, &key, origin);
}

/* A new set: the traps that are new, and those in whose surroundings they lie. */
static GHashTable *add_traps(GHashTable *traps, const struct uprobes_request *request)
{
    GHashTable *changed = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < request->count; i++) {
        uint64_t offset = request->points[i].offset;
        if (!g_hash_table_add(traps, GSIZE_TO_POINTER(offset)))
            continue;
        for (uint64_t near = offset - MIN(offset, TRAP_IS_LAST); near <= offset + TRAP_IS_LAST; near++) {
            if (g_hash_table_contains(traps, GSIZE_TO_POINTER(near)))
                g_hash_table_add(changed, GSIZE_TO_POINTER(near));
        }
    }
    return changed;
}

static void learn_traps(struct copy_guard *guard, const struct uprobes_request *request)
{
    GHashTable *traps = g_hash_table_lookup(guard->traps, request->binary);
    if (!traps)
        g_hash_table_insert(guard->traps, binary_ref(request->binary), traps = g_hash_table_new(NULL, NULL));
    g_autoptr(GHashTable) changed = add_traps(traps, request);
    g_autoptr(GList) offsets = g_hash_table_get_keys(changed);
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct trap_surroundings));
    g_autoptr(GArray) values = g_array_new(false, false, sizeof(struct trap_origin));
    struct stat file = {0};
    fstat(binary_fd(request->binary), &file);
    struct lesson lesson = {request->binary, file.st_ino, traps, keys, values};
    for (GList *link = offsets; link; link = link->next) {
        describe_side(&lesson, GPOINTER_TO_SIZE(link->data), TRAP_IS_FIRST);
        describe_side(&lesson, GPOINTER_TO_SIZE(link->data), TRAP_IS_LAST);
    }
    uint32_t count = keys->len;
    if (!count)
        return;
    if (bpf_map_update_batch(programs_map_fd(guard->programs, "trap_origins"), keys->data, values->data, &count, NULL))
        log_warning_once(&guard->has_warned, "a target that copies its code is not safe from all the probes: %s",
                         g_strerror(errno));
    programs_state(guard->programs)->trap_generation++;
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

void copy_guard_forget_process(struct copy_guard *guard, pid_t pid)
{
    g_hash_table_remove(guard->hooks, GINT_TO_POINTER(pid));
}
