/* The loader gate: holding a thread in the dynamic loader, so that a library has its probes before its first call. */
#pragma once

#include "engine/processes.h"

/* Puts the gate on the process's loader, if it has one and something is waiting for modules. */
void gate_update(struct engine *engine, struct context *context);
void gate_close(struct process *process);

/* A thread is held at the gate, or is a new child that was stopped to be given one. This lets it go. */
void gate_pass(struct engine *engine, const struct record *record);
void gate_missed(struct engine *engine, const struct record *record, const GError *why);
