#include "safeguard/copy_guard.h"

#include <sys/stat.h>

#include "arch/copy_hooks.h"
#include "base/log.h"
#include "kernel/map.h"

enum {
    /* Surroundings that are mostly padding would match too much. */
    MIN_TELLING_BYTES = 6,
    NOP_BYTE = 0x90,
};

/* The `trap_origins` map. A binary can outlast the guard, so this is counted by reference. */
struct origins {
    int map;           /* -1 once the guard has gone */
    GHashTable *users; /* the hash of a key -> how often it has been added; copies of a file have the same keys */
};

struct copy_guard {
    struct kernel *kernel;
    struct uprobe_set *uprobes;
    struct origins *origins;
    GHashTable *hooks; /* pid, or 0 for all -> (struct binary, with a reference -> struct uprobes, or NULL) */
    bool has_warned;
};

/* What has been learnt of one binary, which keeps it. */
struct lesson {
    struct origins *origins; /* with a reference */
    int fd;                  /* the binary's */
    uint64_t inode;
    GHashTable *traps; /* a set of the offsets that have had one */
    GArray *keys;      /* all that have been added */
};

struct copy_guard *copy_guard_create(struct kernel *kernel, struct uprobe_set *uprobes)
{
    struct copy_guard *guard = g_new(struct copy_guard, 1);
    *guard = (struct copy_guard){
        .kernel = kernel,
        .uprobes = uprobes,
        .origins = g_rc_box_new(struct origins),
        .hooks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref),
    };
    *guard->origins = (struct origins){kernel_map(kernel, "trap_origins"), g_hash_table_new(NULL, NULL)};
    return guard;
}

static void origins_deinit(void *origins)
{
    g_hash_table_unref(((struct origins *)origins)->users);
}

void copy_guard_destroy(struct copy_guard *guard)
{
    guard->origins->map = -1;
    g_rc_box_release_full(guard->origins, origins_deinit);
    g_hash_table_unref(guard->hooks);
    g_free(guard);
}

/* Returns how many users the key then has. Keys whose hashes collide only stay longer. */
static unsigned count_user(struct origins *origins, const struct trap_surroundings *key, int change)
{
    uint64_t words[2];
    memcpy(words, key->bytes, sizeof words);
    void *hash = GSIZE_TO_POINTER((words[0] + key->side) * UINT64_C(0x9e3779b97f4a7c15) ^ words[1]);
    unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(origins->users, hash)) + change;
    if (count)
        g_hash_table_insert(origins->users, hash, GUINT_TO_POINTER(count));
    else
        g_hash_table_remove(origins->users, hash);
    return count;
}

static void lesson_destroy(void *pointer)
{
    struct lesson *lesson = pointer;
    struct trap_surroundings *keys = (struct trap_surroundings *)lesson->keys->data;
    uint32_t unused = 0;
    for (size_t i = 0; lesson->origins->map >= 0 && i < lesson->keys->len; i++) {
        if (!count_user(lesson->origins, &keys[i], -1))
            keys[unused++] = keys[i];
    }
    if (unused)
        map_delete_all(lesson->origins->map, keys, unused);
    g_rc_box_release_full(lesson->origins, origins_deinit);
    g_hash_table_unref(lesson->traps);
    g_array_unref(lesson->keys);
    g_free(lesson);
}

static struct lesson *lesson_of(struct copy_guard *guard, struct binary *binary)
{
    struct lesson *lesson = binary_attachment(binary, guard->origins);
    if (lesson)
        return lesson;
    struct stat file = {0};
    fstat(binary_fd(binary), &file);
    lesson = g_new(struct lesson, 1);
    *lesson =
        (struct lesson){g_rc_box_acquire(guard->origins), binary_fd(binary), file.st_ino, g_hash_table_new(NULL, NULL),
                        g_array_new(false, false, sizeof(struct trap_surroundings))};
    binary_attach(binary, guard->origins, lesson, lesson_destroy);
    return lesson;
}

static bool is_telling(const struct trap_surroundings *key)
{
    size_t count = 0;
    for (size_t i = 0; i < TRAP_SURROUNDINGS_BYTES; i++)
        count += key->bytes[i] && key->bytes[i] != BREAKPOINT_BYTE && key->bytes[i] != NOP_BYTE;
    return count >= MIN_TELLING_BYTES;
}

static void add_entry(struct lesson *lesson, const struct trap_surroundings *key, struct trap_origin origin,
                      GArray *values)
{
    if (!is_telling(key))
        return;
    count_user(lesson->origins, key, 1);
    g_array_append_vals(lesson->keys, key, 1);
    g_array_append_val(values, origin);
}

/* Traps nearby come and go, so the surroundings are learnt with them and without. */
static void describe_side(struct lesson *lesson, uint64_t offset, uint32_t side, GArray *values)
{
    struct trap_surroundings key = {.side = side};
    uint64_t start = offset - side;
    if (pread(lesson->fd, key.bytes, sizeof key.bytes, (off_t)start) != sizeof key.bytes)
        return;
    struct trap_origin origin = {lesson->inode, key.bytes[side]};
    key.bytes[side] = BREAKPOINT_BYTE;
    add_entry(lesson, &key, origin, values);
    bool has_neighbours = false;
    for (size_t i = 0; i < TRAP_SURROUNDINGS_BYTES; i++) {
        if (i != side && g_hash_table_contains(lesson->traps, GSIZE_TO_POINTER(start + i))) {
            key.bytes[i] = BREAKPOINT_BYTE;
            has_neighbours = true;
        }
    }
    if (has_neighbours)
        add_entry(lesson, &key, origin, values);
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
    struct lesson *lesson = lesson_of(guard, request->binary);
    g_autoptr(GHashTable) changed = add_traps(lesson->traps, request);
    g_autoptr(GList) offsets = g_hash_table_get_keys(changed);
    g_autoptr(GArray) values = g_array_new(false, false, sizeof(struct trap_origin));
    for (GList *link = offsets; link; link = link->next) {
        describe_side(lesson, GPOINTER_TO_SIZE(link->data), TRAP_IS_FIRST, values);
        describe_side(lesson, GPOINTER_TO_SIZE(link->data), TRAP_IS_LAST, values);
    }
    if (!values->len)
        return;
    const void *new_keys = &g_array_index(lesson->keys, struct trap_surroundings, lesson->keys->len - values->len);
    if (!map_put_all(guard->origins->map, new_keys, values->data, values->len))
        log_warning_once(&guard->has_warned, "a target that copies its code is not safe from all the probes: %s",
                         g_strerror(errno));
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

void copy_guard_uncover(struct copy_guard *guard, pid_t pid, struct binary *binary)
{
    GHashTable *hooks = g_hash_table_lookup(guard->hooks, GINT_TO_POINTER(pid));
    if (hooks)
        g_hash_table_remove(hooks, binary);
}

void copy_guard_forget_process(struct copy_guard *guard, pid_t pid)
{
    g_hash_table_remove(guard->hooks, GINT_TO_POINTER(pid));
}
