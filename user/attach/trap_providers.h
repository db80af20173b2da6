/* The providers whose sites are hardware breakpoints, in each process anew. */
#pragma once

#include "attach/bindings.h"
#include "attach/hardware_traps.h"
#include "attach/loader_gates.h"
#include "attach/provider.h"
#include "runtime/runtimes.h"
#include "safeguard/debuggers.h"
#include "track/launch.h"

/* A provider borrows all of these. */
struct trap_provider_setup {
    struct registry *registry;
    struct kernel *kernel;
    struct runtimes *runtimes;
    struct installations *installations;
    struct hardware_traps *traps;
    struct tallies *tallies;
    struct bindings *bindings;
    struct launcher *launcher;
    struct uprobe_set *uprobes;
    struct copy_guard *copy_guard;
    struct debuggers *debuggers;
    struct loader_gates *gates;
    bool is_for_everyone, is_wide;
};

/* jit:, for generated code, which has no file to take a uprobe. It becomes the runtimes' observer. */
struct provider *jit_provider_create(const struct trap_provider_setup *setup);

/* watch: and rwatch: */
struct provider *watch_provider_create(const struct trap_provider_setup *setup);

/* py:, which watches the first instruction of a function's bytecode for reads. */
struct provider *python_provider_create(const struct trap_provider_setup *setup);
