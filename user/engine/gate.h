/* When a process needs a loader gate, and what happens while one of its threads waits at a gate. */
#pragma once

#include "engine/processes.h"

/* Puts the gate on the process's loader if something is waiting for modules, and tells it whether to hold. */
void gate_update(struct engine *engine, struct context *context);

/* Takes note of the libraries that a process has unloaded. Call it now and then. */
void gate_upkeep(struct engine *engine, struct context *context);

/* A thread of the process waits, or is stopped, for new code to get its probes. The caller lets it go. */
void gate_serve(struct engine *engine, pid_t pid);

/* It was to be stopped for that, and has run on. */
void gate_missed(struct engine *engine, const struct record *record, const GError *why);
