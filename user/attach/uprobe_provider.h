/*
 * Probes on the code of files: functions, lines, USDT probes and single addresses. An installation lasts while a target
 * maps its file. A few are kept beyond that, since a file that comes back would otherwise be attached anew, and late.
 */
#pragma once

#include "attach/bindings.h"
#include "attach/loader_gates.h"
#include "attach/provider.h"
#include "safeguard/copy_guard.h"
#include "safeguard/debuggers.h"
#include "track/launch.h"
#include "track/targets.h"

/* The provider borrows all of these. */
struct uprobe_provider_setup {
    struct kernel *kernel;
    struct registry *registry;
    struct files *files;
    struct targets *targets;
    struct launcher *launcher;
    struct installations *installations;
    struct bindings *bindings;
    struct uprobe_set *uprobes;
    struct copy_guard *copy_guard;
    struct debuggers *debuggers;
    struct loader_gates *gates;
    struct tallies *tallies;
    bool has_multi;
    bool is_for_everyone; /* uprobes have no pid filter, and BPF drops the hits of those that are no targets */
    bool is_wide;
};

struct provider *uprobe_provider_create(const struct uprobe_provider_setup *setup);
