#include "kernel/uprobes.h"

#include "base/clock.h"
#include "base/log.h"
#include "kernel/counters.h"
#include "kernel/file_watches.h"

struct uprobe_set {
    GMutex lock;
    struct kernel *kernel;
    GHashTable *by_pid; /* pid, or 0 for all -> a set of struct uprobes */
    struct file_watches *watches;
    uprobe_rule *rule;
    void *user;
};

struct uprobes {
    struct uprobe_set *set;
    struct uprobes_request request; /* with its own points, and a reference to the binary */
    struct uprobe_links *links;     /* NULL while they are lifted */
    struct file_watch *watch;
};

struct uprobe_set *uprobe_set_create(struct kernel *kernel)
{
    struct uprobe_set *set = g_new0(struct uprobe_set, 1);
    g_mutex_init(&set->lock);
    set->kernel = kernel;
    set->by_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    set->watches = file_watches_create();
    return set;
}

void uprobe_set_destroy(struct uprobe_set *set)
{
    g_hash_table_unref(set->by_pid);
    file_watches_destroy(set->watches);
    g_mutex_clear(&set->lock);
    g_free(set);
}

void uprobe_set_follow_rule(struct uprobe_set *set, uprobe_rule *rule, void *user)
{
    LOCK_SCOPE(&set->lock);
    set->rule = rule;
    set->user = user;
}

static bool is_allowed(const struct uprobes *uprobes)
{
    if (file_watch_has_fired(uprobes->watch))
        return false;
    return !uprobes->set->rule || uprobes->set->rule(uprobes->set->user, &uprobes->request);
}

static bool attach_links(struct uprobes *uprobes, GError **error)
{
    struct hold_table *holds = &kernel_state(uprobes->set->kernel)->holds;
    holds->attaching_until_ns = UINT64_MAX;
    uprobes->links = uprobe_links_attach(uprobes->set->kernel, &uprobes->request, error);
    holds->attaching_until_ns = clock_now_ns() + HOLD_WAIT_DEADLINE_NS;
    return uprobes->links;
}

static void put_back(struct uprobes *uprobes)
{
    struct kernel *kernel = uprobes->set->kernel;
    g_autoptr(GError) error = NULL;
    kernel_state(kernel)->gap_ended_ns = clock_now_ns();
    if (!attach_links(uprobes, &error) && error->code != STATUS_NOT_FOUND)
        log_warning("probes stay lifted: %s", error->message);
}

static void review_one(void *key, void *value G_GNUC_UNUSED, void *user G_GNUC_UNUSED)
{
    struct uprobes *uprobes = key;
    if (!is_allowed(uprobes))
        g_clear_pointer(&uprobes->links, uprobe_links_detach);
    else if (!uprobes->links)
        put_back(uprobes);
}

static void review_process(void *pid G_GNUC_UNUSED, void *members, void *user G_GNUC_UNUSED)
{
    g_hash_table_foreach(members, review_one, NULL);
}

void uprobe_set_review(struct uprobe_set *set)
{
    LOCK_SCOPE(&set->lock);
    g_hash_table_foreach(set->by_pid, review_process, NULL);
}

int uprobe_set_rewrites_fd(const struct uprobe_set *set)
{
    return file_watches_fd(set->watches);
}

static void lift_rewritten(struct uprobe_set *set)
{
    unsigned count = file_watches_read(set->watches);
    if (count)
        g_hash_table_foreach(set->by_pid, review_process, NULL);
    while (count--)
        counter_add_one(kernel_state(set->kernel), COUNTER_FILES_REWRITTEN);
}

void uprobe_set_lift_rewritten(struct uprobe_set *set)
{
    LOCK_SCOPE(&set->lock);
    lift_rewritten(set);
}

/* A new array of the struct uprobe_links that are in the kernel for a process. */
static GPtrArray *links_of(const struct uprobe_set *set, pid_t pid)
{
    GPtrArray *found = g_ptr_array_new();
    GHashTable *members = g_hash_table_lookup(set->by_pid, GINT_TO_POINTER(pid));
    g_autoptr(GList) all = members ? g_hash_table_get_keys(members) : NULL;
    for (GList *link = all; link; link = link->next) {
        const struct uprobes *uprobes = link->data;
        if (uprobes->links)
            g_ptr_array_add(found, uprobes->links);
    }
    return found;
}

bool uprobe_set_lose_thread(struct uprobe_set *set, pid_t pid, pid_t tid, uint64_t time_ns)
{
    LOCK_SCOPE(&set->lock);
    g_autoptr(GPtrArray) all = links_of(set, pid);
    bool leaves_gap = false;
    for (size_t i = 0; i < all->len; i++)
        leaves_gap |= uprobe_links_lose_thread(all->pdata[i], tid, time_ns);
    return leaves_gap;
}

bool uprobe_set_follow_threads(struct uprobe_set *set, pid_t pid)
{
    LOCK_SCOPE(&set->lock);
    g_autoptr(GPtrArray) all = links_of(set, pid);
    bool has_failed = false;
    for (size_t i = 0; i < all->len; i++) {
        g_autoptr(GError) error = NULL;
        has_failed |= !uprobe_links_follow_threads(all->pdata[i], &error) && error->code != STATUS_NOT_FOUND;
    }
    return !has_failed;
}

void uprobe_set_free_children(struct uprobe_set *set, pid_t pid)
{
    LOCK_SCOPE(&set->lock);
    g_autoptr(GPtrArray) all = links_of(set, pid);
    for (size_t i = 0; i < all->len; i++)
        uprobe_links_free_children(all->pdata[i]);
}

static void uprobes_free(struct uprobes *uprobes)
{
    file_watches_drop(uprobes->set->watches, uprobes->watch);
    binary_unref(uprobes->request.binary);
    g_free((void *)uprobes->request.points);
    g_free(uprobes);
}

struct uprobes *uprobes_attach(struct uprobe_set *set, const struct uprobes_request *request, GError **error)
{
    struct uprobes *uprobes = g_new(struct uprobes, 1);
    *uprobes = (struct uprobes){.set = set, .request = *request};
    uprobes->request.points = g_memdup2(request->points, request->count * sizeof(*request->points));
    binary_ref(request->binary);
    LOCK_SCOPE(&set->lock);
    lift_rewritten(set);
    uprobes->watch = file_watches_add(set->watches, binary_fd(request->binary));
    if (is_allowed(uprobes) && !attach_links(uprobes, error)) {
        uprobes_free(uprobes);
        return NULL;
    }
    GHashTable *members = g_hash_table_lookup(set->by_pid, GINT_TO_POINTER(request->pid));
    if (!members)
        g_hash_table_insert(set->by_pid, GINT_TO_POINTER(request->pid), members = g_hash_table_new(NULL, NULL));
    g_hash_table_add(members, uprobes);
    return uprobes;
}

struct uprobes *uprobes_attach_like(const struct uprobes *model, pid_t pid)
{
    struct uprobes_request request = model->request;
    request.pid = pid;
    return uprobes_attach(model->set, &request, NULL);
}

bool uprobes_are_outdated(struct uprobes *uprobes)
{
    LOCK_SCOPE(&uprobes->set->lock);
    lift_rewritten(uprobes->set);
    return file_watch_has_fired(uprobes->watch);
}

void uprobes_detach(struct uprobes *uprobes)
{
    struct uprobe_set *set = uprobes->set;
    LOCK_SCOPE(&set->lock);
    GHashTable *members = g_hash_table_lookup(set->by_pid, GINT_TO_POINTER(uprobes->request.pid));
    g_hash_table_remove(members, uprobes);
    if (!g_hash_table_size(members))
        g_hash_table_remove(set->by_pid, GINT_TO_POINTER(uprobes->request.pid));
    g_clear_pointer(&uprobes->links, uprobe_links_detach);
    uprobes_free(uprobes);
}
