/*
 * An installation is a probe's plan for one binary, written into BPF's tables. When its code has gone it is retired,
 * and once the last record that names its sites has been handled, it is destroyed and its room is free again.
 */
#pragma once

#include "attach/probe.h"
#include "kernel/site_table.h"

struct installation {
    struct probe *probe; /* which owns this */
    struct plan *plan;
    char *module_name;
    uint32_t first_site;    /* the plan's sites have consecutive indexes; so do its functions, from the same one */
    GArray *code;           /* the struct code_range that it has stored */
    uint64_t retired_ns;    /* or 0 */
    uint64_t everywhere_ns; /* since when its uprobes have had no pid filter; or 0 */
    bool was_late;
    bool is_wasteful;   /* its sites with SITE_COUNTS_WASTE have been taken away */
    GHashTable *landed; /* the set of the struct plan_function whose `ret`s have no probes now; or NULL */
};

struct installation_observer {
    void (*on_retired)(void *user, const struct installation *installation);    /* may be NULL */
    void (*on_destroying)(void *user, const struct installation *installation); /* may be NULL; its sites are intact */
    void *user;
};

/* Borrows the table. All installations must be destroyed before this is. */
struct installations *installations_create(struct site_table *table);
void installations_destroy(struct installations *installations);

/* `user` is borrowed until it is taken off again. */
void installations_observe(struct installations *installations, struct installation_observer observer);
void installations_unobserve(struct installations *installations, const void *user);

/* Takes over the plan, which has at least one site, and adds the result to the probe's. */
struct installation *installation_create(struct installations *installations, struct probe *probe, struct plan *plan,
                                         const char *module_name, GError **error);

/* Nothing is attached to it any more. */
void installation_retire(struct installations *installations, struct installation *installation);
void installation_destroy(struct installations *installations, struct installation *installation);

/* Destroys the retired ones that no record can name any more, now that those up to that time have been handled. */
void installations_sweep(struct installations *installations, uint64_t handled_ns);

/* The enum site_flags of all the sites that there have been. */
unsigned installations_flags_so_far(const struct installations *installations);

/* Whether any has ever had a site that leaves an entry in BPF's table of open calls. */
static inline bool installations_have_tracked_calls(const struct installations *installations)
{
    return installations_flags_so_far(installations) & (SITE_TRACKS_CALL | SITE_MAY_REPEAT);
}

/* A new list of them all. */
GList *installations_list(const struct installations *installations);

/* The site that a record names, and its installation, which owns it; or NULL if that has been destroyed. */
const struct site *installations_find_site(const struct installations *installations, uint32_t index,
                                           struct installation **installation);

/* A new array of what BPF holds for each site, in the plan's order. */
struct site_entry *installation_read_sites(const struct installations *installations,
                                           const struct installation *installation);

/* BPF's number for one of its functions. */
static inline uint32_t installation_number_of(const struct installation *installation,
                                              const struct plan_function *function)
{
    return installation->first_site + function->index;
}

/* Whether a site's index, or BPF's number for a function, is one of its own. */
static inline bool installation_has(const struct installation *installation, uint32_t index)
{
    return index - installation->first_site < installation->plan->sites->len;
}
