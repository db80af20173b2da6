/* From a name to every address at which a call of it begins: aliases, versions, clones and IFUNC implementations. */
#pragma once

#include "probe/code.h"
#include "probe/pattern.h"
#include "probe/plan.h"

struct entry {
    const char *name; /* all the names that matched, as "a|b" */
    struct span body; /* empty if its size is unknown */
    bool follows_abi;
    /* struct span: the code that serves one call. Its own, its cold parts, and its clones or fellow implementations. */
    const GArray *family;
    const GArray *handovers; /* struct handover: those that lead here; or NULL */
    bool is_implementation;  /* of an IFUNC */
};

struct entries {
    GArray *items; /* struct entry, one for each address */
    GHashTable *families, *handovers;
    const char *lone_part; /* the symbol of a cold or split part that matched, or NULL */
    uint64_t lone_part_address;
};

/* Names live in the plan's arena, and the plan takes the refusals and notices. */
struct entries *entries_find(struct plan *plan, const struct pattern *pattern);
void entries_destroy(struct entries *entries);
DEFINE_AUTO(entries, entries_destroy)
