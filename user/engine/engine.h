/*
 * The kernel side of snag: it loads and attaches BPF, keeps the registry true, and turns records into events.
 * It runs on GLib's default main context, on the thread that created it.
 *
 * A run is: create; add targets and probes, in any order; start; let the main context run; finish; destroy.
 * Targets and probes can also come and go after the start.
 */
#pragma once

#include "base/endings.h"
#include "events/event.h"
#include "jit/space.h"
#include "probe/plan.h"
#include "registry/breakpoint.h"
#include "registry/registry.h"
#include "unwind/unwind.h"

/* What a run may use. Only the BPF programs for these are loaded. */
enum engine_features {
    ENGINE_COUNTS = 1 << 0, /* probes that only count, without a condition */
    ENGINE_PROBES = 1 << 1, /* any probe */
    ENGINE_TIMER = 1 << 2,
    ENGINE_OFF_CPU = 1 << 3,
    ENGINE_JIT = 1 << 4,        /* read the targets' JIT sources */
    ENGINE_JIT_ONCE = 1 << 5,   /* read them only as a target is added, which needs no BPF */
    ENGINE_HISTOGRAMS = 1 << 6, /* beside ENGINE_PROBES, which those with a condition need */
};

struct engine_options {
    unsigned features;
    size_t buffer_size; /* of the event ring; 0 for a default that suits the features */
    bool follow;        /* children of targets are targets */
    bool wide;          /* there will be cgroups or all processes as targets. With this or `follow`, probes are
                           attached for every process and filtered in BPF. */
    bool source_lines;  /* files, lines and inlined frames in stacks, which cost reading DWARF */
    uint64_t max_rate;  /* detach a probe that fires more often than this in a second; 0: never */
};

struct engine *engine_create(const struct engine_options *options, GError **error);

/* Detaches everything and lets every held thread go. A launched command that never started is ended. */
void engine_destroy(struct engine *engine);
DEFINE_AUTO(engine, engine_destroy)

struct registry *engine_registry(struct engine *engine);

bool engine_add_process(struct engine *engine, pid_t pid, GError **error);
bool engine_add_thread(struct engine *engine, pid_t tid, GError **error);
bool engine_add_cgroup(struct engine *engine, const char *path, GError **error);
bool engine_add_all(struct engine *engine, GError **error);
bool engine_drop_process(struct engine *engine, pid_t pid, GError **error);

struct launch_request {
    char *const *argv;
    const char *user;      /* run it as this user; or NULL */
    const char *directory; /* or NULL */
    const int *stdio;      /* three descriptors for it; or NULL for snag's own */
    bool own_session;      /* so that the terminal's Ctrl-C does not reach it */
};

/* Makes the command a target, and holds it before its first instruction until engine_start(). Returns its pid or 0. */
pid_t engine_launch(struct engine *engine, const struct launch_request *request, GError **error);

/* Whether the launched command has ended, and its status as a shell would give it. `wait` blocks until it has. */
bool engine_launch_status(struct engine *engine, bool wait, int *status);

/* Signals the launched command, unless it has ended. */
void engine_end_launched(struct engine *engine, int signal_number);

/*
 * What the endings' thread does for a run, until other actions are set: at once, it lifts the probes and lets every
 * stopped thread go; and soon after the time limit, it calls engine_terminate_launched().
 */
struct ending_actions engine_ending_actions(struct engine *engine);

/* For a command that has outlasted the time limit: sends it SIGTERM, once. Returns whether that has been done. */
bool engine_terminate_launched(struct engine *engine);

/* A thread that a probe has stopped. Borrowed for the call. */
struct engine_stop {
    struct breakpoint *breakpoint;
    const struct site *site;
    struct invocation *invocation;
    const struct record *record; /* the registers before the probed instruction ran, and what `fetch` copied */
};

struct probe_request {
    const char *text; /* with its condition */
    enum breakpoint_action action;
    struct plan_options plan; /* `values`, `stops` and `call_sites` follow from the rest */
    bool stack;
    unsigned every;
    bool may_wait; /* no error if nothing in a running target matches yet */
    pid_t only_tid;
    bool only_pursued; /* for the threads that a suspend is after */
    /* For BREAKPOINT_STOP. The thread stays stopped until tracer_release(). */
    void (*on_stop)(void *user, const struct engine_stop *stop);
    /* The probe has sites in this module of this context. May be NULL; may come before the add returns. */
    void (*on_resolved)(void *user, struct breakpoint *breakpoint, struct context *context, struct module *module,
                        const struct plan *plan);
    void *user;
};

struct breakpoint *engine_add_probe(struct engine *engine, const struct probe_request *request, GError **error);

/* A probe on one address of one process. `request->text` only names it. */
struct breakpoint *engine_add_probe_at(struct engine *engine, struct context *context, uint64_t address,
                                       const struct probe_request *request, GError **error);

/* No callback comes after this. */
void engine_remove_probe(struct engine *engine, struct breakpoint *breakpoint);

/* Where events go; borrowed, and may be NULL. The caller writes EVENT_START and EVENT_SUMMARY. */
void engine_set_sink(struct engine *engine, struct event_sink *sink);

/* Reports the JIT objects that are present, and from then on each change. There is one observer; NULL removes it. */
void engine_observe_jit(struct engine *engine, jit_observer *observer, void *user);

enum {
    DEFAULT_TIMER_HERTZ = 999, /* not round, so that samples do not fall in step with the target's own timers */
    MAX_TIMER_HERTZ = 20000,
};

bool engine_start_timer(struct engine *engine, unsigned hertz, GError **error);
void engine_stop_timer(struct engine *engine);

/* Activates the probes, and lets a launched command run. */
bool engine_start(struct engine *engine, GError **error);

/* Handles all that has happened up to now, so that the registry and the sink are current. */
void engine_catch_up(struct engine *engine);

/* False if the sink's reader is too far behind to be given another event, which is then counted as lost. */
bool engine_has_room_for_event(struct engine *engine);

/* Whether the targets have all ended, or something failed. */
bool engine_is_done(const struct engine *engine);

/* Stops the probes and writes what is left: events, then counts and histograms. Gives the first failure of the run. */
bool engine_finish(struct engine *engine, GError **error);

/* Fails, with the nearest names, if a probe has never matched anything. Cheap without an error to set. */
bool engine_check_resolved(struct engine *engine, GError **error);

/* The figures since the sink was set. Valid until the next call. */
const struct summary_event *engine_summary(struct engine *engine);

/* How often, since the engine was made, a thread that should have stopped ran on. */
uint64_t engine_missed_stops(const struct engine *engine);

/* Unwinds a thread of a context as it is now. Each frame's `owner` is its struct module. */
enum unwind_end engine_unwind(struct engine *engine, struct context *context, const struct registers *registers,
                              const struct memory *stack, struct unwind_frame *frames, struct registers *all_registers,
                              size_t *count);

/* Names such frames, adding inlined ones. Valid until the main context runs again. */
const struct stack *engine_name_stack(struct engine *engine, const struct unwind_frame *frames, size_t count,
                                      enum unwind_end end);

/* The module at an address now, or NULL; and a module's ELF contents, or NULL. */
struct module *engine_module_at(struct context *context, uint64_t address);
struct binary *engine_module_binary(const struct module *module);

struct tracer *engine_tracer(struct engine *engine);
