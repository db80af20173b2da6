/* Keeps each target's bindings in BPF, for the programs that name errno or another module's variables. */
#pragma once

#include "attach/probe.h"
#include "track/announcer.h"

/* Borrows the registry and the map. It must outlast the plans that it makes. */
struct bindings *bindings_create(struct registry *registry, int map);
void bindings_destroy(struct bindings *bindings);

/* It must hear before the probes do. */
subscriber bindings_hear;

/* As plan_probe(), with the names of all the targets' modules. It also sets the probe's `missing_names`. */
struct plan *bindings_plan(struct bindings *bindings, struct probe *probe, struct binary *binary,
                           struct plan_options options, GError **error);

/* For one struct context, as at a stop. */
binary_lister bindings_list_binaries;
struct vm_bindings bindings_of_context(const struct binder *binder, const struct context *context);
