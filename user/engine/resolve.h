/* Finding where one probe belongs, and explaining why it belongs nowhere. */
#pragma once

#include "engine/probes.h"

/* Places the probe in a module if it has sites there. Returns whether that took new uprobes. */
bool resolve_in_module(struct engine *engine, struct probe *probe, struct context *context, struct module *module);

/* The same for every module of a context, and for the file that the probe names, which may be mapped later. */
void resolve_in_context(struct engine *engine, struct probe *probe, struct context *context);

/* Attaches to the file that the probe names, for one process or, with 0, for all. */
void resolve_named_file(struct engine *engine, struct probe *probe, pid_t pid);

/* Sets the error for a probe that has matched nothing, with the nearest names. */
bool resolve_explain_absence(const struct probe *probe, GError **error);
