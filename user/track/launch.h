/* The command that snag has started, if any. It is held before its first instruction until it is released. */
#pragma once

#include "ptrace/tracer.h"
#include "registry/registry.h"

struct launcher_setup {
    struct tracer *tracer;        /* borrowed, like the table */
    struct hold_table *holds;     /* NULL if there is no BPF */
    uint64_t file_limit;          /* snag raises its own, but not a command's */
    void (*on_ended)(void *user); /* from the main context, while the command still counts as loading */
    void *user;
};

struct launcher *launcher_create(const struct launcher_setup *setup);

/* Kills a command that was never released. */
void launcher_destroy(struct launcher *launcher);

/* Borrowed for the call. */
struct launch_request {
    char *const *argv;
    const char *user;      /* run it as this user; or NULL */
    const char *directory; /* or NULL */
    const int *stdio;      /* three descriptors for it; or NULL for snag's own */
    bool own_session;      /* so that the terminal's Ctrl-C does not reach it */
    bool is_no_target;     /* it only sets the length of the run */
};

/* Returns its pid, or 0. launcher_confirm() must follow, with its context if it is a target; or launcher_discard(). */
pid_t launcher_spawn(struct launcher *launcher, const struct launch_request *request, GError **error);
void launcher_confirm(struct launcher *launcher, const struct context *context);
void launcher_discard(struct launcher *launcher);

/* Of the latest command, also after its end; 0 if there has been none. */
pid_t launcher_pid(const struct launcher *launcher);

/* Lets it run, the first time. `is_gated`: it will be held in its dynamic loader. */
bool launcher_release(struct launcher *launcher, bool is_gated, GError **error);

/* Whether its dynamic loader has yet to bring in the libraries that it starts with. */
bool launcher_is_loading(const struct launcher *launcher);

/* A thread of that process is held in the dynamic loader; or could not be, so that the command may be running by now.
 */
void launcher_note_gate(struct launcher *launcher, pid_t pid);
void launcher_miss_gate(struct launcher *launcher, pid_t pid);

bool launcher_is_running(const struct launcher *launcher);

/* Whether it has ended, and its status as a shell would give it. `wait` blocks until it has. */
bool launcher_status(struct launcher *launcher, bool wait, int *status);

void launcher_kill(struct launcher *launcher);

/* For a command that has outlasted the time limit: sends SIGTERM, once, and says whether it has. For any thread. */
bool launcher_terminate(struct launcher *launcher);
