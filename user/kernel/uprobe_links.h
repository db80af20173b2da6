/* Uprobes on one file for one process or for all: one uprobe_multi link where that works, else a perf event each. */
#pragma once

#include "kernel/kernel.h"
#include "symbols/binary.h"

/* Without uprobe_multi the kernel detaches one probe at a time, and each takes a tenth of a second. */
enum {
    MAX_PERF_UPROBES = 256
};

struct uprobe_point {
    uint64_t offset, semaphore_offset;
    uint32_t cookie;    /* never 0 */
    uint32_t emulation; /* the bits of a union emulation; used only with uprobe_multi */
};

struct uprobes_request {
    struct binary *binary;
    const struct uprobe_point *points; /* those that share an address run in this order */
    size_t count;
    enum program_id program;
    bool at_return;
    pid_t pid;              /* 0: every process that maps the file */
    const int *own_program; /* in place of `program`: descriptors built for perf events, then for uprobe_multi */
    uint32_t probe_index;   /* in shared_state.probes; 0 for snag's own uprobes */
};

/* Borrows the request for as long as the links last. Fails with STATUS_NOT_FOUND if the process is gone. */
struct uprobe_links *uprobe_links_attach(struct kernel *kernel, const struct uprobes_request *request, GError **error);

/* The kernel takes its time over this, so it finishes on another thread. */
void uprobe_links_detach(struct uprobe_links *links);

/* For a RECORD_THREAD_EXIT. Returns whether that thread's perf events were the last, so that calls then went unseen. */
bool uprobe_links_lose_thread(struct uprobe_links *links, pid_t tid, uint64_t time_ns);

/* Perf events belong to threads: call this when a process that has no main thread gains or loses one. */
bool uprobe_links_follow_threads(struct uprobe_links *links, GError **error);

/* A forked child inherits the traps but gets no hits. This has the kernel take the traps out of such children. */
void uprobe_links_free_children(struct uprobe_links *links);

/* Whether a uretprobe, on this kernel, is no more dangerous to a target than it has to be. */
bool uretprobes_are_safe(GError **error);
