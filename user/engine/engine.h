/*
 * Drives a run, and owns its parts (parts.h). It runs on GLib's default main context, on the thread that made it.
 *
 * A run is: create; add targets and probes, in any order; start; let the main context run; finish; destroy.
 * Targets and probes can also come and go after the start. A function here that "catches up" first handles all that
 * has happened, so any context, invocation or module that the caller held before may be gone: keep ids across it.
 */
#pragma once

#include "attach/probes.h"
#include "base/endings.h"
#include "collect/timer.h"
#include "engine/options.h"
#include "stacks/stacks.h"

struct engine *engine_create(const struct engine_options *options, GError **error);

/* Detaches everything and lets every held thread go. A launched command that never started is ended. */
void engine_destroy(struct engine *engine);
DEFINE_AUTO(engine, engine_destroy)

/* The parts, each borrowed until the engine is destroyed. A run that only reads processes lacks the last three. */
struct registry *engine_registry(struct engine *engine);
struct targets *engine_targets(struct engine *engine);
struct launcher *engine_launcher(struct engine *engine);
struct stacks *engine_stacks(struct engine *engine);
struct tracer *engine_tracer(struct engine *engine);
struct kernel *engine_kernel(struct engine *engine);
struct probes *engine_probes(struct engine *engine);
struct installations *engine_installations(struct engine *engine);

/* Makes the command a target, and holds it before its first instruction until engine_start(). Returns its pid or 0. */
pid_t engine_launch(struct engine *engine, const struct launch_request *request, GError **error);

/*
 * What the endings' thread does for a run, until other actions are set: at once, it lifts the probes and lets every
 * stopped thread go; and soon after the time limit, it calls launcher_terminate().
 */
struct ending_actions engine_ending_actions(struct engine *engine);

/* As in probes.h, and with the loader gates that the probes then need. Adding catches up. */
struct breakpoint *engine_add_probe(struct engine *engine, const struct probe_request *request, GError **error);
void engine_remove_probe(struct engine *engine, struct breakpoint *breakpoint);
bool engine_check_resolved(struct engine *engine, GError **error);

/* Where events go; borrowed, and may be NULL. The caller writes EVENT_START and EVENT_SUMMARY. */
void engine_set_sink(struct engine *engine, struct event_sink *sink);

/* Catches up, and gives the sink all that is held back, as is due before its summary. */
void engine_flush(struct engine *engine);

/* False if the sink's reader is too far behind to be given another event, which is then counted as lost. */
bool engine_has_room_for_event(struct engine *engine);

/* Catches up, and then does as runtimes_list(). */
void engine_observe_jit(struct engine *engine, jit_observer *observer, void *user);

/* Warnings go to the sink as events, and also to this observer. The text is borrowed for the call. NULL removes it. */
void engine_observe_warnings(struct engine *engine, void (*observer)(void *user, const char *text), void *user);

/* A run with ENGINE_OFF_CPU needs this before it starts. It does the slow parts, whose time no wait would cover. */
bool engine_prepare_off_cpu(struct engine *engine, GError **error);

/* Starting catches up. */
bool engine_start_timer(struct engine *engine, unsigned hertz, GError **error);
void engine_stop_timer(struct engine *engine);

/* Catches up, activates the probes, and lets a launched command run. */
bool engine_start(struct engine *engine, GError **error);

void engine_catch_up(struct engine *engine);

/* How long it has been observing. That begins during engine_start(). */
uint64_t engine_observed_ns(const struct engine *engine);

/* Whether the targets have all ended, or something failed. */
bool engine_is_done(const struct engine *engine);

/* Stops the probes, catches up, and writes what is left, counts last. Gives the first failure of the run. */
bool engine_finish(struct engine *engine, GError **error);

/* The figures since the sink was set. Valid until the next call. */
const struct summary_event *engine_summary(struct engine *engine);

/* How often, since the engine was made, a thread that should have stopped ran on. */
uint64_t engine_missed_stops(const struct engine *engine);
