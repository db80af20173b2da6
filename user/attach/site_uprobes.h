/* The uprobes for an installation's sites, each with the cheapest BPF program that can serve it. */
#pragma once

#include "attach/installations.h"
#include "safeguard/copy_guard.h"

/* Either the ends of calls that it wants now, or its lasting sites, in a new array whose freeing detaches them. `pid`
 * 0: for all. */
GPtrArray *site_uprobes_attach(struct uprobe_set *set, struct copy_guard *guard,
                               const struct installation *installation, bool of_ends, pid_t pid, GError **error);
