/*
 * One way to make probes fire, such as uprobes. A provider finds a probe's places in the targets, present and future,
 * installs their sites, and keeps whatever the kernel needs for that. A new one is a file and a line in engine.c.
 */
#pragma once

#include "attach/installations.h"
#include "track/announcer.h"

struct provider {
    bool (*accepts)(const struct probe *probe);
    /* Resolves the probe wherever it can by now. It borrows the probe until `detach`, also after a failure. */
    bool (*attach)(struct provider *provider, struct probe *probe, GError **error);
    /* The probe fires no more, but its installations stay. Comes once. */
    void (*detach)(struct provider *provider, struct probe *probe);
    /* Whether a probe that has matched nothing yet still could. */
    bool (*can_still_match)(const struct provider *provider, const struct probe *probe);
    void (*hear)(struct provider *provider, const struct announcement *news);
    void (*upkeep)(struct provider *provider); /* a few times a second; may be NULL */
    void (*destroy)(struct provider *provider);
};
