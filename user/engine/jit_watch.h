/* The engine's side of JIT code: finding each process's sources, and turning what they say into modules. */
#pragma once

#include "engine/probes.h"
#include "proc/proc.h"
#include "symbols/source.h"

/* It hears of the end of a context as an observer of the registry. */
struct jit_watch *jit_watch_create(struct engine *engine, GError **error);
void jit_watch_destroy(struct jit_watch *watch);

/* A new module of any kind, with its first mapping. A time of 0: it was there when snag came. */
void jit_watch_mapped(struct jit_watch *watch, struct context *context, struct module *module,
                      const struct proc_mapping *mapping, uint64_t time_ns);

/* The child already has the parent's modules and regions. */
void jit_watch_forked(struct jit_watch *watch, struct context *child, struct context *parent, uint64_t time_ns);

/* Comes before the records up to `now_ns` are handled. */
void jit_watch_poll(struct jit_watch *watch, uint64_t now_ns);

/* Applies what notifiers have reported up to a time. Comes before each record and each change, so it must be cheap. */
void jit_watch_advance(struct jit_watch *watch, uint64_t time_ns);

/* A stack has a frame in executable memory that nothing names. */
void jit_watch_unnamed(struct jit_watch *watch, struct context *context);

/* Whether a runtime's library must be seen before its first call. */
bool jit_watch_wants_gate(const struct jit_watch *watch);

/* Removing may come twice, and after an add that failed. */
bool jit_watch_add_probe(struct jit_watch *watch, struct probe *probe, GError **error);
void jit_watch_remove_probe(struct jit_watch *watch, struct probe *probe);

/* For a MODULE_JIT: its ELF contents or NULL; what the unwinder needs beyond the range; and its names, or NULL. */
struct binary *jit_module_binary(const struct module *module);
void jit_module_code(const struct module *module, uint64_t address, struct unwind_code *code);
const struct source_frame *jit_module_frames(const struct module *module, uint64_t address, bool use_dwarf,
                                             size_t *count);
