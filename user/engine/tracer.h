/*
 * The thread that owns the control ring and every ptrace call, so that a thread waiting in BPF is seized at once
 * whatever the main thread is doing. Nothing stays seized while it runs, and no signal is sent, so the kernel undoes
 * all of it if snag dies. These functions are for the main thread, and the callbacks come on its main context.
 */
#pragma once

#include <sys/types.h>

#include "bpf/hold_table.h"
#include "bpf/shared.h"
#include "engine/ring.h"

struct tracer_setup {
    struct ring *control;     /* borrowed; NULL if there is no BPF */
    struct hold_table *holds; /* shared with BPF */
    int skips_fd;
    /* The thread of a RECORD_HOLD or RECORD_FORK has stopped, and stays so until tracer_release(). */
    void (*on_held)(void *user, const struct record *record);
    /* It could not be stopped, and runs on. `why` names the cause, such as another tracer. */
    void (*on_missed)(void *user, const struct record *record, const GError *why);
    void *user;
};

struct tracer *tracer_create(const struct tracer_setup *setup, GError **error);

/* Lets every thread go. */
void tracer_destroy(struct tracer *tracer);

/*
 * Seizes a child of snag, writes a byte to `go_fd` to let it exec, and waits until it is held before the new
 * program's first instruction. STATUS_PERMISSION_DENIED: it could not be seized, and nothing was written.
 * STATUS_ABORTED: it exited instead. The tracer never reaps a child of snag.
 */
bool tracer_hold_at_exec(struct tracer *tracer, pid_t pid, int go_fd, GError **error);

/* Gives up one hold on a thread. It runs on when none is left. */
void tracer_release(struct tracer *tracer, pid_t tid);
