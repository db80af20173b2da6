/* syscall:, signal: and tracepoint: probes. Each has one installation for all processes, which BPF tells apart. */
#pragma once

#include "attach/bindings.h"
#include "attach/provider.h"
#include "kernel/kernel.h"
#include "ptrace/tracer.h"

/* The provider borrows all of these. */
struct event_provider_setup {
    struct kernel *kernel;
    struct registry *registry;
    struct installations *installations;
    struct bindings *bindings;
    struct tracer *tracer;
};

struct provider *event_provider_create(const struct event_provider_setup *setup);
