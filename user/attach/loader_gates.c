#include "attach/loader_gates.h"

#include "base/clock.h"
#include "kernel/looks.h"
#include "kernel/map.h"
#include "probe/plan.h"
#include "symbols/symbol_table.h"
#include "track/tracking.h"

/* glibc and musl call this empty function for debuggers, before and after they change the list of libraries. */
static const char notifier_name[] = "_dl_debug_state";

/* A look at a process's mappings is followed by a rest of this many times its length. */
enum {
    REST_FACTOR = 100
};

struct gate {
    struct uprobes *uprobes; /* NULL if they could not be attached */
    struct binary *loader;   /* with a reference */
    uint64_t since_ns, next_scan_ns;
    struct gate_setting setting;
};

struct loader_gates {
    GMutex lock;
    struct kernel *kernel;
    struct uprobe_set *uprobes;
    int settings_fd, passages_fd;
    GHashTable *by_pid; /* struct gate */
    uint64_t last_generation;
};

static void gate_destroy(void *pointer)
{
    struct gate *gate = pointer;
    g_clear_pointer(&gate->uprobes, uprobes_detach);
    binary_unref(gate->loader);
    g_free(gate);
}

struct loader_gates *loader_gates_create(struct kernel *kernel, struct uprobe_set *uprobes)
{
    struct loader_gates *gates = g_new(struct loader_gates, 1);
    *gates = (struct loader_gates){
        .kernel = kernel,
        .uprobes = uprobes,
        .settings_fd = kernel_map(kernel, "gate_settings"),
        .passages_fd = kernel_map(kernel, "gate_passages"),
        .by_pid = g_hash_table_new_full(NULL, NULL, NULL, gate_destroy),
    };
    g_mutex_init(&gates->lock);
    return gates;
}

void loader_gates_destroy(struct loader_gates *gates)
{
    g_hash_table_unref(gates->by_pid);
    g_mutex_clear(&gates->lock);
    g_free(gates);
}

static struct gate *find(const struct loader_gates *gates, pid_t pid)
{
    return g_hash_table_lookup(gates->by_pid, GINT_TO_POINTER(pid));
}

static void publish(const struct loader_gates *gates, pid_t pid, const struct gate *gate)
{
    map_put(gates->settings_fd, &pid, &gate->setting);
}

static struct gate_passage passage_of(const struct loader_gates *gates, pid_t pid)
{
    struct gate_passage passage = {0};
    map_get(gates->passages_fd, &pid, &passage);
    return passage;
}

static void forget_in_bpf(const struct loader_gates *gates, pid_t pid)
{
    map_delete(gates->settings_fd, &pid);
    map_delete(gates->passages_fd, &pid);
}

bool loader_gates_fit(struct binary *binary)
{
    struct symbol notifier;
    return binary_find_symbol(binary, notifier_name, &notifier);
}

/* glibc exports its list, and musl a pointer to it. */
static struct gate_setting setting_for(struct binary *loader, uint64_t gate_address)
{
    struct symbol list;
    bool is_direct = binary_find_symbol(loader, "_r_debug", &list);
    if (!is_direct && !binary_find_symbol(loader, "_dl_debug_addr", &list))
        return (struct gate_setting){0};
    return (struct gate_setting){.list_distance = (int64_t)(list.address - gate_address),
                                 .list_is_indirect = !is_direct};
}

static struct gate *add_gate(struct loader_gates *gates, pid_t pid, struct binary *loader, struct gate_setting setting)
{
    struct gate *gate = g_new(struct gate, 1);
    *gate = (struct gate){.loader = binary_ref(loader), .setting = setting};
    g_hash_table_insert(gates->by_pid, GINT_TO_POINTER(pid), gate);
    publish(gates, pid, gate);
    return gate;
}

bool loader_gates_attach(struct loader_gates *gates, pid_t pid, struct binary *loader, GError **error)
{
    struct symbol notifier = {0};
    binary_find_symbol(loader, notifier_name, &notifier);
    auto_ptr(plan) plan = plan_address(loader, notifier.address, notifier_name, error);
    const struct site *site = plan ? &g_array_index(plan->sites, struct site, 0) : NULL;
    struct gate_setting setting = setting_for(loader, site ? site->address : 0);
    LOCK_SCOPE(&gates->lock);
    setting.generation = ++gates->last_generation;
    setting.scanned_ns = clock_now_ns();
    struct gate *gate = add_gate(gates, pid, loader, setting);
    if (!site)
        return false;
    struct uprobe_point point = {.offset = site->offset, .cookie = GATE_IN_LOADER};
    gate->uprobes =
        uprobes_attach(gates->uprobes, &(struct uprobes_request){loader, &point, 1, PROGRAM_GATE, .pid = pid}, error);
    gate->since_ns = clock_now_ns();
    return gate->uprobes;
}

void loader_gates_inherit(struct loader_gates *gates, pid_t parent, pid_t child)
{
    LOCK_SCOPE(&gates->lock);
    const struct gate *model = find(gates, parent);
    if (!model || !model->uprobes || find(gates, child))
        return;
    /* The child lacks the libraries that its parent has unloaded, though snag may not know of that yet. */
    struct gate_passage past = passage_of(gates, parent);
    map_put(gates->passages_fd, &child,
            &(struct gate_passage){.unloaded_ns = past.unloaded_ns, .anchor_lost_ns = past.unloaded_ns});
    struct gate *gate = add_gate(gates, child, model->loader, model->setting);
    gate->uprobes = uprobes_attach_like(model->uprobes, child);
    gate->since_ns = clock_now_ns();
}

void loader_gates_detach(struct loader_gates *gates, pid_t pid)
{
    LOCK_SCOPE(&gates->lock);
    if (g_hash_table_remove(gates->by_pid, GINT_TO_POINTER(pid)))
        forget_in_bpf(gates, pid);
}

void loader_gates_sweep(struct loader_gates *gates, bool (*is_known)(void *user, pid_t pid), void *user)
{
    LOCK_SCOPE(&gates->lock);
    uint64_t now_ns = clock_now_ns();
    GHashTableIter all;
    g_hash_table_iter_init(&all, gates->by_pid);
    for (void *pid, *gate; g_hash_table_iter_next(&all, &pid, &gate);) {
        if (((struct gate *)gate)->since_ns + NS_PER_SECOND < now_ns && !is_known(user, GPOINTER_TO_INT(pid))) {
            forget_in_bpf(gates, GPOINTER_TO_INT(pid));
            g_hash_table_iter_remove(&all);
        }
    }
}

const struct binary *loader_gates_loader(struct loader_gates *gates, pid_t pid)
{
    LOCK_SCOPE(&gates->lock);
    const struct gate *gate = find(gates, pid);
    return gate ? gate->loader : NULL;
}

bool loader_gates_is_attached(struct loader_gates *gates, pid_t pid)
{
    LOCK_SCOPE(&gates->lock);
    const struct gate *gate = find(gates, pid);
    return gate && gate->uprobes;
}

void loader_gates_set_idle(struct loader_gates *gates, pid_t pid, pid_t live_tid, const struct gate_anchors *anchors)
{
    LOCK_SCOPE(&gates->lock);
    struct gate *gate = find(gates, pid);
    bool is_idle = anchors;
    if (!gate || (is_idle == gate->setting.is_idle &&
                  (!is_idle || memcmp(anchors, &gate->setting.anchors, sizeof *anchors) == 0)))
        return;
    gate->setting.anchors = is_idle ? *anchors : (struct gate_anchors){0};
    gate->setting.anchors_version++;
    auto_ptr(looks) looks = is_idle ? looks_take(gates->kernel, pid, live_tid, NULL) : NULL;
    const struct thread_look *look = looks ? looks_find(looks, live_tid) : NULL;
    gate->setting.is_idle = look != NULL;
    gate->setting.exec_count = look ? look->exec_count : 0;
    publish(gates, pid, gate);
}

void loader_gates_unsettle(struct loader_gates *gates, pid_t pid)
{
    LOCK_SCOPE(&gates->lock);
    struct gate *gate = find(gates, pid);
    if (!gate)
        return;
    gate->setting.generation = ++gates->last_generation;
    publish(gates, pid, gate);
}

static bool still_holds(struct loader_gates *gates, pid_t pid, uint64_t mapped_ns)
{
    LOCK_SCOPE(&gates->lock);
    const struct gate *gate = find(gates, pid);
    return gate && gate->uprobes && gate->since_ns <= mapped_ns && passage_of(gates, pid).unheld_ns < mapped_ns;
}

/* The gate comes before the code of a library runs, and of a program that has a loader. */
bool loader_gates_come_late(struct loader_gates *gates, const struct announcement *news, bool is_wide)
{
    if (news->kind != PROCESS_MAPPED || news->module->kind != MODULE_FILE || !news->module->backing || news->is_early ||
        (!news->time_ns && !is_wide))
        return false;
    bool is_static_program = tracked_of(news->context)->mapped->len == 1 && !binary_interpreter(news->module->backing);
    return is_static_program || !still_holds(gates, news->pid, news->time_ns);
}

bool loader_gates_scan_is_due(struct loader_gates *gates, pid_t pid)
{
    LOCK_SCOPE(&gates->lock);
    const struct gate *gate = find(gates, pid);
    return gate && clock_now_ns() >= gate->next_scan_ns &&
           passage_of(gates, pid).unloaded_ns >= gate->setting.scanned_ns;
}

void loader_gates_note_scan(struct loader_gates *gates, pid_t pid, uint64_t began_ns, bool is_conclusive)
{
    LOCK_SCOPE(&gates->lock);
    struct gate *gate = find(gates, pid);
    if (!gate)
        return;
    gate->next_scan_ns = began_ns + (clock_now_ns() - began_ns) * REST_FACTOR;
    if (!is_conclusive)
        return;
    gate->setting.scanned_ns = began_ns;
    publish(gates, pid, gate);
}
