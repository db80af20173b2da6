#include "kernel/notices.h"

#include "base/cleanup.h"
#include "base/page.h"
#include "jit.skel.h"
#include "kernel/uprobe_multi.h"

static bool load(struct notices *notices, bool has_multi, GError **error)
{
    struct jit_bpf *object = notices->object = jit_bpf__open();
    if (object) {
        bpf_program__set_autoload(object->progs.notify_multi, has_multi);
        bpf_program__set_expected_attach_type(object->progs.notify_multi,
                                              (enum bpf_attach_type)UPROBE_MULTI_ATTACH_TYPE);
    }
    if (!object || jit_bpf__load(object))
        return fail_errno(error, "cannot load the BPF program for it");
    notices->programs[false] = bpf_program__fd(object->progs.notify);
    notices->programs[true] = bpf_program__fd(object->progs.notify_multi);
    notices->descriptors_map = bpf_map__fd(object->maps.descriptors);
    if (!ring_init(&notices->ring, bpf_map__fd(object->maps.notices), NOTICE_RING_BYTES,
                   NOTICE_MAX_FILE_BYTES + page_size(), error))
        return false;
    notices->wake_up_fd = ring_open_wake_ups(&notices->ring, error);
    return notices->wake_up_fd >= 0;
}

struct notices *notices_load(bool has_multi, GError **error)
{
    struct notices *notices = g_new(struct notices, 1);
    *notices = (struct notices){.wake_up_fd = -1};
    if (!load(notices, has_multi, error))
        g_clear_pointer(&notices, notices_destroy);
    return notices;
}

void notices_destroy(struct notices *notices)
{
    fd_clear(&notices->wake_up_fd);
    ring_deinit(&notices->ring);
    jit_bpf__destroy(notices->object);
    g_free(notices);
}

uint64_t notices_lost(const struct notices *notices)
{
    return __atomic_load_n(&notices->object->bss->lost_notices, __ATOMIC_RELAXED);
}
