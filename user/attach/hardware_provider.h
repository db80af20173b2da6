/* jit: probes. Generated code has no file to take a uprobe, so each site is a hardware breakpoint on every thread. */
#pragma once

#include "attach/bindings.h"
#include "attach/provider.h"
#include "ptrace/tracer.h"
#include "runtime/runtimes.h"

/* The provider borrows all of these, and becomes the runtimes' observer. */
struct hardware_provider_setup {
    struct registry *registry;
    struct kernel *kernel;
    struct runtimes *runtimes;
    struct installations *installations;
    struct tracer *tracer;
    struct tallies *tallies;
    struct bindings *bindings;
};

struct provider *hardware_provider_create(const struct hardware_provider_setup *setup);
