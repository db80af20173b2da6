/* The BPF program that copies a JIT's object while the runtime is in its notifier, and the ring that it fills. */
#pragma once

#include "bpf/jit_notice.h"
#include "kernel/ring.h"

struct notices {
    struct jit_bpf *object;
    int programs[2];     /* for perf events, then for uprobe_multi; the object's, like the map */
    int descriptors_map; /* cookie -> the address of the descriptor */
    struct ring ring;    /* of struct notice_record */
    int wake_up_fd;
};

struct notices *notices_load(bool has_multi, GError **error);
void notices_destroy(struct notices *notices);

/* How many the ring has had no room for. */
uint64_t notices_lost(const struct notices *notices);
