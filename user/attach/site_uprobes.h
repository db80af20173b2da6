/* The uprobes for an installation's sites, each with the cheapest BPF program that can serve it. */
#pragma once

#include "attach/installations.h"
#include "safeguard/copy_guard.h"

/* Either those with SITE_COUNTS_WASTE or the others, in a new array whose freeing detaches them. `pid` 0: for all. */
GPtrArray *site_uprobes_attach(struct uprobe_set *set, struct copy_guard *guard,
                               const struct installation *installation, bool is_dispensable, pid_t pid, GError **error);
