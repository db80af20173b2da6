/* The engine's side of JIT code: finding each process's sources, and turning what they say into modules. */
#pragma once

#include "engine/probes.h"
#include "proc/proc.h"
#include "symbols/source.h"

struct jit_watch *jit_watch_create(struct engine *engine);
void jit_watch_destroy(struct jit_watch *watch);

/* A new module of any kind, with its first mapping. */
void jit_watch_mapped(struct jit_watch *watch, struct context *context, struct module *module,
                      const struct proc_mapping *mapping);

/* The child already has the parent's modules and regions. */
void jit_watch_forked(struct jit_watch *watch, struct context *child, struct context *parent);

/* Comes before the context leaves the registry. */
void jit_watch_end_context(struct jit_watch *watch, struct context *context);

/* Comes before the records up to now are handled. Regions have times, so it does no harm to be ahead of those. */
void jit_watch_poll(struct jit_watch *watch);

/* Reads every source for the last time. */
void jit_watch_finish(struct jit_watch *watch);

/* A stack has a frame in executable memory that nothing names. */
void jit_watch_unnamed(struct jit_watch *watch, struct context *context);

/* Whether a runtime's library must be seen before its first call. */
bool jit_watch_wants_gate(const struct jit_watch *watch);

/* Removing may come twice, and after an add that failed. */
bool jit_watch_add_probe(struct jit_watch *watch, struct probe *probe, GError **error);
void jit_watch_remove_probe(struct jit_watch *watch, struct probe *probe);

/* Emits a sample, later if its runtime has yet to name its code. */
void jit_watch_emit_sample(struct jit_watch *watch, struct context *context, const struct event *sample);

/* The time of the oldest sample that waits, or UINT64_MAX; and the end of all waiting. */
uint64_t jit_watch_oldest_sample(const struct jit_watch *watch);
void jit_watch_release_samples(struct jit_watch *watch);

/* For a MODULE_JIT: its ELF contents or NULL; what the unwinder needs beyond the range; and its names, or NULL. */
struct binary *jit_module_binary(const struct module *module);
void jit_module_code(const struct module *module, uint64_t address, struct unwind_code *code);

/* The frames last until the next call. */
const struct source_frame *jit_module_frames(const struct module *module, uint64_t address, bool use_dwarf,
                                             size_t *count);
