/* The probes on the functions that runtimes call after each change to a descriptor, and the ring that they fill. */
#include "engine/jit_runtime.h"

#include <bpf/bpf.h>
#include <glib-unix.h>

#include "base/log.h"
#include "bpf/jit_notice.h"
#include "engine/copy_guard.h"
#include "engine/tallies.h"
#include "engine/uprobe_multi.h"
#include "engine/uprobes.h"
#include "jit.skel.h"
#include "jit/descriptor.h"

struct jit_notifiers {
    struct engine *engine;
    struct jit_bpf *bpf; /* NULL until there is a notifier */
    int program_fds[2];
    struct ring ring;
    int wake_up_fd;
    unsigned wake_up_watch;
    GHashTable *sources; /* cookie -> struct descriptor_source */
    uint32_t last_cookie;
    uint64_t lost;
    bool is_unavailable;
};

struct jit_notifiers *jit_notifiers_create(struct engine *engine)
{
    struct jit_notifiers *notifiers = g_new(struct jit_notifiers, 1);
    *notifiers = (struct jit_notifiers){.engine = engine, .wake_up_fd = -1, .sources = g_hash_table_new(NULL, NULL)};
    return notifiers;
}

static void unload(struct jit_notifiers *notifiers)
{
    g_clear_handle_id(&notifiers->wake_up_watch, g_source_remove);
    fd_clear(&notifiers->wake_up_fd);
    ring_deinit(&notifiers->ring);
    notifiers->ring = (struct ring){0};
    g_clear_pointer(&notifiers->bpf, jit_bpf__destroy);
}

void jit_notifiers_destroy(struct jit_notifiers *notifiers)
{
    unload(notifiers);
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
    struct jit_bpf *bpf = notifiers->bpf = jit_bpf__open();
    if (bpf) {
        bpf_program__set_autoload(bpf->progs.notify_multi, programs_have_multi(notifiers->engine->programs));
        bpf_program__set_expected_attach_type(bpf->progs.notify_multi, (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE);
    }
    if (!bpf || jit_bpf__load(bpf))
        return fail_errno(error, "cannot load the BPF program for it");
    notifiers->program_fds[false] = bpf_program__fd(bpf->progs.notify);
    notifiers->program_fds[true] = bpf_program__fd(bpf->progs.notify_multi);
    if (!ring_init(&notifiers->ring, bpf_map__fd(bpf->maps.notices), NOTICE_RING_BYTES,
                   NOTICE_MAX_FILE_BYTES + CPU_PAGE_SIZE, error) ||
        (notifiers->wake_up_fd = ring_open_wake_ups(&notifiers->ring, error)) < 0)
        return false;
    notifiers->wake_up_watch = g_unix_fd_add(notifiers->wake_up_fd, G_IO_IN, on_wake_up, notifiers);
    return true;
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
    request.pid = source->runtime->context->pid;
    struct engine *engine = source->runtime->watch->engine;
    copy_guard_learn(engine->copy_guard, &request);
    return uprobes_attach(engine->uprobes, &request, error);
}

static bool listen_to(struct jit_notifiers *notifiers, struct descriptor_source *source, GError **error)
{
    if (!notifiers->bpf && !load(notifiers, error)) {
        notifiers->is_unavailable = true;
        unload(notifiers);
        return false;
    }
    source->cookie = ++notifiers->last_cookie;
    g_hash_table_insert(notifiers->sources, GUINT_TO_POINTER(source->cookie), source);
    if (bpf_map_update_elem(bpf_map__fd(notifiers->bpf->maps.descriptors), &source->cookie, &source->address, BPF_ANY))
        return fail_errno(error, "cannot watch more than %d of them", MAX_NOTIFIERS);
    /* The newest uprobe runs first, and a thread must have sent its notice before it waits for its probes. */
    bool may_have_probes = notifiers->engine->options.features & (ENGINE_COUNTS | ENGINE_PROBES);
    if (may_have_probes && !source->interface->holds_bytecode &&
        !(source->holds = attach(source, (struct uprobes_request){.program = PROGRAM_GATE}, GATE_IN_JIT, error)))
        return false;
    source->notices =
        attach(source, (struct uprobes_request){.own_program = notifiers->program_fds}, source->cookie, error);
    return source->notices;
}

void jit_notifiers_attach(struct jit_notifiers *notifiers, struct descriptor_source *source)
{
    g_autoptr(GError) error = NULL;
    if (!source->notifier_address || !notifiers->engine->programs || notifiers->is_unavailable)
        return;
    if (!listen_to(notifiers, source, &error) && error->code != STATUS_NOT_FOUND)
        log_warning("short-lived JIT code of %d may be missed, without a probe on %s: %s",
                    source->runtime->context->pid, source->interface->notifier, error->message);
}

void jit_notifiers_detach(struct jit_notifiers *notifiers, struct descriptor_source *source)
{
    g_clear_pointer(&source->notices, uprobes_detach);
    g_clear_pointer(&source->holds, uprobes_detach);
    if (g_hash_table_remove(notifiers->sources, GUINT_TO_POINTER(source->cookie)))
        bpf_map_delete_elem(bpf_map__fd(notifiers->bpf->maps.descriptors), &source->cookie);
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
    if (source->runtime->watch->probes->len)
        source->rest_ns = 0;
}

void jit_notifiers_drain(struct jit_notifiers *notifiers)
{
    if (!notifiers->bpf)
        return;
    /* A runtime can write faster than this reads, and must not keep the engine here. */
    uint64_t end = __atomic_load_n(notifiers->ring.producer, __ATOMIC_ACQUIRE);
    size_t size;
    for (const struct notice_record *record;
         notifiers->ring.position < end && (record = ring_peek(&notifiers->ring, &size));
         ring_consume(&notifiers->ring)) {
        struct descriptor_source *source = g_hash_table_lookup(notifiers->sources, GUINT_TO_POINTER(record->notifier));
        if (source)
            handle(source, record);
    }
    uint64_t lost = __atomic_load_n(&notifiers->bpf->bss->lost_notices, __ATOMIC_RELAXED);
    if (lost == notifiers->lost)
        return;
    tally_trouble(notifiers->engine, "changes to JIT code lost, and made up for by a scan", lost - notifiers->lost);
    notifiers->lost = lost;
    GHashTableIter sources;
    g_hash_table_iter_init(&sources, notifiers->sources);
    for (void *source; g_hash_table_iter_next(&sources, NULL, &source);)
        ((struct descriptor_source *)source)->needs_scan = true;
}
