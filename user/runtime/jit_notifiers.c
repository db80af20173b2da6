/* The probes on the functions that runtimes call after each change to a descriptor, and the ring that they fill. */
#include "runtime/jit_process.h"

#include <glib-unix.h>

#include "base/log.h"
#include "jit/descriptor.h"
#include "kernel/map.h"
#include "kernel/notices.h"
#include "probe/plan.h"

struct jit_notifiers {
    const struct runtime_setup *setup;
    struct notices *notices; /* NULL until there is a notifier */
    unsigned wake_up_watch;
    GHashTable *sources; /* cookie -> struct descriptor_source */
    uint32_t last_cookie;
    uint64_t lost;
    bool is_unavailable;
};

struct jit_notifiers *jit_notifiers_create(const struct runtime_setup *setup)
{
    struct jit_notifiers *notifiers = g_new(struct jit_notifiers, 1);
    *notifiers = (struct jit_notifiers){.setup = setup, .sources = g_hash_table_new(NULL, NULL)};
    return notifiers;
}

void jit_notifiers_destroy(struct jit_notifiers *notifiers)
{
    g_clear_handle_id(&notifiers->wake_up_watch, g_source_remove);
    g_clear_pointer(&notifiers->notices, notices_destroy);
    g_hash_table_unref(notifiers->sources);
    g_free(notifiers);
}

static gboolean on_wake_up(int fd, GIOCondition condition G_GNUC_UNUSED, void *notifiers)
{
    ring_acknowledge_wake_up(fd);
    jit_notifiers_drain(notifiers);
    return G_SOURCE_CONTINUE;
}

static bool load(struct jit_notifiers *notifiers, GError **error)
{
    notifiers->notices = notices_load(kernel_has_multi(notifiers->setup->kernel), error);
    notifiers->is_unavailable = !notifiers->notices;
    if (notifiers->notices)
        notifiers->wake_up_watch = g_unix_fd_add(notifiers->notices->wake_up_fd, G_IO_IN, on_wake_up, notifiers);
    return notifiers->notices;
}

static struct uprobes *attach(const struct descriptor_source *source, struct uprobes_request request, uint32_t cookie,
                              GError **error)
{
    auto_ptr(plan) plan =
        plan_address(source->module->backing, source->notifier_address, source->interface->notifier, error);
    if (!plan)
        return NULL;
    request.binary = source->module->backing;
    request.points =
        &(struct uprobe_point){.offset = g_array_index(plan->sites, struct site, 0).offset, .cookie = cookie};
    request.count = 1;
    request.pid = source->process->context->pid;
    const struct runtime_setup *setup = &source->process->watch->setup;
    copy_guard_learn(setup->copy_guard, &request);
    return uprobes_attach(setup->uprobes, &request, error);
}

static bool listen_to(struct jit_notifiers *notifiers, struct descriptor_source *source, GError **error)
{
    if (!notifiers->notices && !load(notifiers, error))
        return false;
    source->cookie = ++notifiers->last_cookie;
    g_hash_table_insert(notifiers->sources, GUINT_TO_POINTER(source->cookie), source);
    if (!map_put(notifiers->notices->descriptors_map, &source->cookie, &source->address))
        return fail_errno(error, "cannot watch more than %d of them", MAX_NOTIFIERS);
    /* The newest uprobe runs first, and a thread must have sent its notice before it waits for its probes. */
    if (notifiers->setup->may_have_probes && !source->interface->holds_bytecode &&
        !(source->holds = attach(source, (struct uprobes_request){.program = PROGRAM_GATE}, GATE_IN_JIT, error)))
        return false;
    source->notices =
        attach(source, (struct uprobes_request){.own_program = notifiers->notices->programs}, source->cookie, error);
    return source->notices;
}

void jit_notifiers_attach(struct jit_notifiers *notifiers, struct descriptor_source *source)
{
    g_autoptr(GError) error = NULL;
    if (!source->notifier_address || !notifiers->setup->kernel || notifiers->is_unavailable)
        return;
    if (!listen_to(notifiers, source, &error) && error->code != STATUS_NOT_FOUND)
        log_warning("short-lived JIT code of %d may be missed, without a probe on %s: %s",
                    source->process->context->pid, source->interface->notifier, error->message);
}

void jit_notifiers_detach(struct jit_notifiers *notifiers, struct descriptor_source *source)
{
    g_clear_pointer(&source->notices, uprobes_detach);
    g_clear_pointer(&source->holds, uprobes_detach);
    if (g_hash_table_remove(notifiers->sources, GUINT_TO_POINTER(source->cookie)))
        map_delete(notifiers->notices->descriptors_map, &source->cookie);
}

static void handle(struct descriptor_source *source, const struct notice_record *record)
{
    g_autoptr(GBytes) file = record->file_size ? g_bytes_new(record + 1, record->file_size) : NULL;
    struct jit_notice notice = {
        .is_removal = record->action == NOTICE_UNREGISTER,
        .time_ns = record->time_ns,
        .entry_address = record->entry_address,
        .file = file,
    };
    memcpy(notice.head, record->head, sizeof notice.head);
    memcpy(notice.entry, record->entry, sizeof notice.entry);
    if (jit_descriptor_notify(source->reader, &notice))
        return;
    source->needs_scan = true;
    /* A thread that waits for its probes must not be let go before the object has been read. */
    if (kernel_state(source->process->watch->setup.kernel)->has_jit_probes)
        source->rest_ns = 0;
}

void jit_notifiers_drain(struct jit_notifiers *notifiers)
{
    if (!notifiers->notices)
        return;
    struct ring *ring = &notifiers->notices->ring;
    /* A runtime can write faster than this reads, and must not keep the engine here. */
    uint64_t end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
    size_t size;
    for (const struct notice_record *record; ring->position < end && (record = ring_peek(ring, &size));
         ring_consume(ring)) {
        struct descriptor_source *source = g_hash_table_lookup(notifiers->sources, GUINT_TO_POINTER(record->notifier));
        if (!source)
            continue;
        handle(source, record);
        /* It can bring back what the last scan found gone, and the notice of that removal may be a lost one. */
        source->needs_scan |= notifiers->lost && record->time_ns < source->scanned_ns;
    }
    uint64_t lost = notices_lost(notifiers->notices);
    if (lost == notifiers->lost)
        return;
    tally_trouble(notifiers->setup->tallies, "changes to JIT code lost, and made up for by a scan",
                  lost - notifiers->lost);
    notifiers->lost = lost;
    GHashTableIter sources;
    g_hash_table_iter_init(&sources, notifiers->sources);
    for (void *source; g_hash_table_iter_next(&sources, NULL, &source);)
        ((struct descriptor_source *)source)->needs_scan = true;
}
